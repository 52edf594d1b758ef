package repair

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"unicode/utf8"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/payloads"
	"github.com/orderly/orderly/pipeline"
)

// Export is `orderly quarantine export`.
type Export struct {
	pipeline.Address
	Selector
}

// Help is shown by --help.
func (*Export) Help() string {
	return `Edit each line's value, or set its action to discard or keep, and give the file to "orderly quarantine import".

Example: orderly quarantine export --reason order_id_missing > entries.jsonl`
}

// line is one entry in an exported file. An import reads its id, action and value. The rest describes the entry.
type line struct {
	ID      string     `json:"id"`
	Action  string     `json:"action"`
	Stage   string     `json:"stage"`
	Reason  string     `json:"reason"`
	Message string     `json:"message"`
	Tenant  *string    `json:"tenant_id"`
	Order   *string    `json:"order_id"`
	Version *string    `json:"version"`
	Origin  string     `json:"origin"`
	Value   *lineValue `json:"value"`
}

// lineValue is a payload in the form that is easiest to edit. Nil is Kafka's null.
type lineValue struct {
	JSON json.RawMessage `json:"json,omitempty"`
	Content
}

// Run runs the command.
func (x *Export) Run(ctx context.Context, streams *cli.IO) error {
	out := bufio.NewWriter(streams.Out)
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	view, count := View{Address: x.Address, Selector: x.Selector}, 0
	err := view.each(ctx, true, func(d *connection, batch []selected) error {
		for i := range batch {
			e := &batch[i]
			if e.Status != statusOpen {
				return fmt.Errorf("entry %s is not open (%s), so it cannot be corrected; leave its id out", e.ID, e.Status)
			}
			l := line{e.ID, string(formats.Replay), e.Stage, e.Reason, e.Message, &e.Tenant, &e.Order, &e.Version, e.Origin, d.valueOf(&e.record)}
			if err := encoder.Encode(l); err != nil {
				return err
			}
			count++
		}
		return nil
	})
	if err == nil {
		err = out.Flush()
	}
	if err == nil {
		fmt.Fprintf(streams.Err, "Exported %d entries.\n", count)
	}
	return err
}

func (d *connection) valueOf(r *codecs.Record) *lineValue {
	if r.Value == nil {
		return nil
	}
	text := r.Value
	if decoded := d.decode(r, payloads.Value); decoded != nil && d.decoder.HasSchemas() && d.decoder.Encoded(r) {
		text = decoded.JSON
	}
	var compact bytes.Buffer
	if utf8.Valid(text) && json.Compact(&compact, text) == nil && compact.Bytes()[0] == '{' {
		return &lineValue{JSON: compact.Bytes()}
	}
	return &lineValue{Content: *contentOf(r.Value)}
}
