// Package diagnose says why a consumer group lags behind a topic. It only reads, and joins no group.
//
// [Config.Observe] measures, and [Judge] is a pure function of what was measured.
package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/selectors"
)

// Config is the flags of a diagnosis. A zero field has the default that its flag has.
type Config struct {
	Source     string        `required:"" placeholder:"TOPIC" help:"The topic."`
	Group      string        `placeholder:"GROUP" help:"The consumer group or share group. The default is the topic's reader with the most lag."`
	Window     time.Duration `default:"10s" help:"How long to watch. Let it span two of the group's commits."`
	OrderField string        `default:"order_id" placeholder:"PLACE" help:"The field to try as the new key: a dotted JSON path, @key or @header:NAME, or several with commas."`
	Sample     int           `default:"50000" help:"Most records to read, to find the heavy keys."`
	// Progress, if set, hears what is being done.
	Progress func(string) `kong:"-"`
}

func (c Config) withDefaults() Config {
	c.Window, c.OrderField, c.Sample = cmp.Or(c.Window, 10*time.Second), cmp.Or(c.OrderField, "order_id"), cmp.Or(c.Sample, 50_000)
	if c.Progress == nil {
		c.Progress = func(string) {}
	}
	return c
}

func (c Config) extractor() (*selectors.Extractor, error) {
	return selectors.NewExtractor(selectors.Field{Name: "order_id", Flag: "--order-field", Selector: c.OrderField, Optional: true})
}

// Validate reports settings that cannot work, by flag.
func (c Config) Validate() error {
	c = c.withDefaults()
	switch {
	case c.Source == "":
		return errors.New("--source is required")
	case c.Window < 500*time.Millisecond || c.Window > time.Hour:
		return fmt.Errorf("--window is %v, and must be from 500ms to 1h", c.Window)
	case c.Sample < 100 || c.Sample > 10_000_000:
		return fmt.Errorf("--sample is %d, and must be from 100 to 10000000", c.Sample)
	}
	_, err := c.extractor()
	return err
}

// Diagnose watches the topic and the group for the window, and judges what it saw.
func (c Config) Diagnose(ctx context.Context, cluster *kafka.Cluster) (*Diagnosis, error) {
	o, err := c.Observe(ctx, cluster)
	if err != nil {
		return nil, err
	}
	return Judge(o), nil
}
