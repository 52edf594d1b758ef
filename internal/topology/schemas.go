package topology

import (
	"reflect"
	"sync"

	"github.com/orderly/orderly/internal/payloads"
	"github.com/orderly/orderly/pipeline/conn"
)

// decoders keeps a decoder, with the schemas that it has fetched, for as long as the recorded settings stay the same.
type decoders struct {
	mu       sync.Mutex
	opened   bool
	recorded payloads.Settings
	decoder  *payloads.Decoder
}

// bind gives a source's schema the decoder for the recorded settings. This process's own flags come before those.
func (d *decoders) bind(source *Source, c conn.Config) error {
	recorded := source.Schemas
	recorded.RawKeys = !source.DecodesKeys
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.opened || !reflect.DeepEqual(recorded, d.recorded) {
		own, err := payloads.Load(c.Registry)
		if err != nil {
			return err
		}
		decoder, err := own.Over(recorded).Open(c)
		if err != nil {
			return err
		}
		d.opened, d.recorded, d.decoder = true, recorded, decoder
	}
	source.Schema = source.Schema.Using(d.decoder)
	return nil
}

// Bind gives the schema of a source that was just recorded its decoder. [Catalog.Source] does that by itself.
func (s *Source) Bind(c conn.Config) error { return new(decoders).bind(s, c) }

// Decoder returns the decoder for the pipeline's records. Without a source, it has only this process's flags.
func (c *Catalog) Decoder() (*payloads.Decoder, error) {
	source, err := c.Source()
	if err != nil {
		return nil, err
	} else if source == nil {
		source = &Source{DecodesKeys: true}
		err = c.decoders.bind(source, c.Cluster.Conn)
	}
	return source.Schema.Decoder(), err
}
