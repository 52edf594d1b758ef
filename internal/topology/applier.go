package topology

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/erasure"
	"github.com/orderly/orderly/internal/kafka"
)

// JournalTopic names the list of what an applier has delivered to a sink.
func JournalTopic(group string) string { return group + "-delivered" }

// Applier is where an applier id delivers to.
type Applier struct {
	ID string `json:"id"`
	// Topic and OutputKey are set for Kafka, and Sink, which has no secrets, for anything else.
	Topic     string `json:"topic,omitempty"`
	OutputKey string `json:"output_key,omitempty"`
	Sink      string `json:"sink,omitempty"`
	// Keys is the scope of a sink's idempotency keys. It is empty in stored format 1; see [Applier.KeyScope].
	Keys string `json:"keys,omitempty"`
	// Claim is the id of the applier's row among its database's owners. It identifies the database at any address.
	Claim string `json:"claim,omitempty"`
	// Payload is json or bytes, if the sink does not take payloads as the pipeline reads them.
	Payload string `json:"payload,omitempty"`
	// Mapping is set if the applier fills the user's own table.
	Mapping *Mapping `json:"mapping,omitempty"`
	// Filled names the columns that it writes there.
	Filled []string `json:"filled,omitempty"`
	// Filters are its --types, the present ones last.
	Filters []TypeFilter `json:"filters,omitempty"`
	// Journal is true if it lists its deliveries to a sink. Unlisted is until when it delivered without that.
	Journal  bool      `json:"journal,omitempty"`
	Unlisted time.Time `json:"unlisted_until,omitzero"`
}

// Mapping is the flags that say how events fill the user's own table.
type Mapping struct {
	Columns  []string `json:"columns,omitempty"`
	Row      string   `json:"row,omitempty"`
	Deletes  []string `json:"deletes,omitempty"`
	TimeUnit string   `json:"time_unit,omitempty"`
}

func (a Applier) String() string {
	if a.Sink != "" {
		return "sink " + a.Sink
	}
	return fmt.Sprintf("topic %s with --output-key %s", a.Topic, a.OutputKey)
}

// KeyScope returns the scope of the applier's idempotency keys. In stored format 1 that is the pipeline's name.
func (a Applier) KeyScope(pipeline string) string { return cmp.Or(a.Keys, pipeline) }

const applierSetting = "applier"

// Appliers returns the pipeline's appliers, by id.
func (c *Catalog) Appliers() (appliers []Applier, err error) {
	for _, key := range c.Settings.Keys("of/") {
		if strings.HasSuffix(key, "/"+applierSetting) {
			applier, err := kafka.Setting[Applier](c.Settings, key)
			if err != nil {
				return nil, err
			}
			appliers = append(appliers, *applier)
		}
	}
	return appliers, nil
}

func (c *Catalog) applierKey(id string) string {
	return catalog.StageKey(ApplyGroup(c.Name, id), applierSetting)
}

// Applier returns an applier's record, or nil.
func (c *Catalog) Applier(id string) (*Applier, error) {
	return kafka.Setting[Applier](c.Settings, c.applierKey(id))
}

// RecordApplier records where an applier delivers to. The caller has checked that it may.
func (c *Catalog) RecordApplier(ctx context.Context, applier Applier) error {
	_, err := kafka.Update(ctx, c.Settings, c.applierKey(applier.ID), func(*Applier) (*Applier, error) { return &applier, nil })
	return err
}

// Generation returns a random name that a stage keeps until it is reset.
func (c *Catalog) Generation(ctx context.Context, group string) (string, error) {
	generation, err := kafka.Update(ctx, c.Settings, catalog.StageKey(group, "generation"), func(recorded *string) (*string, error) {
		return cmp.Or(recorded, new(rand.Text())), nil
	})
	if err != nil {
		return "", err
	}
	return *generation, nil
}

// formerPrefix is apart from a stage's own settings, since these must outlast a reset.
const formerPrefix = "former/"

// KeepKeys saves an applier's record for [Catalog.Former].
func (c *Catalog) KeepKeys(ctx context.Context, applier Applier) error {
	_, err := kafka.Update(ctx, c.Settings, formerPrefix+applier.ID, func(*Applier) (*Applier, error) { return &applier, nil })
	return err
}

// Former returns the record that an applier had before a reset, or nil. An endpoint that gets its events again
// must get them under the same keys.
func (c *Catalog) Former(id string) (*Applier, error) {
	return kafka.Setting[Applier](c.Settings, formerPrefix+id)
}

// HasFormer reports whether any setting must outlast a reset: an applier's saved record, or an erasure.
func (c *Catalog) HasFormer() bool { return slices.ContainsFunc(c.Settings.Keys(""), outlastsReset) }

func outlastsReset(key string) bool {
	return strings.HasPrefix(key, formerPrefix) || strings.HasPrefix(key, erasure.Prefix)
}

// ForgetAllButFormer removes every other setting. The source goes last, so that no stage starts anew before.
func (c *Catalog) ForgetAllButFormer(ctx context.Context) error {
	keys := slices.DeleteFunc(c.Settings.Keys(""), func(key string) bool { return outlastsReset(key) || key == sourceKey })
	if err := c.Settings.Mark(ctx, false, keys...); err != nil {
		return err
	}
	return c.Settings.Mark(ctx, false, sourceKey)
}
