package run

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/eventfile"
	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/payloads"
	"github.com/orderly/orderly/pipeline/conn"
	"github.com/orderly/orderly/pipeline/fault"
)

// prepareSchemas gives the command its decoder, and returns the stages' settings for schemas. The embedded registry,
// if there is one, ends with ctx.
func (c *Command) prepareSchemas(ctx context.Context, events []eventfile.Event) (config conn.Config, err error) {
	config = conn.Config{Registry: c.Registry, AllowCleartextSecrets: c.AllowCleartextSecrets}
	settings, err := payloads.Load(c.Registry)
	if err != nil {
		return config, err
	}
	definition, given := settings.Files[payloads.Value.String()]
	if given && len(events) > 0 && events[0].Dumped == nil {
		config, err = encodeEvents(ctx, settings, definition, events)
		if err != nil {
			return config, err
		}
	}
	decoder, err := codecs.NewDecoder(config)
	if err != nil {
		return config, err
	}
	c.Schema = c.Using(decoder)
	return config, c.fetchSchemas(events)
}

// encodeEvents turns JSON into what a registry's producer would write, and starts that registry.
func encodeEvents(ctx context.Context, settings payloads.Settings, d payloads.Definition, events []eventfile.Event) (config conn.Config, err error) {
	encoder, err := payloads.Settings{Files: settings.Files}.Open(config)
	if err != nil {
		return config, err
	}
	registry := srfake.NewRegistry()
	id, err := register(registry, d)
	if err != nil {
		return config, fmt.Errorf("--schema-file: %w", err)
	}
	prefix := payloads.AppendIndex(binary.BigEndian.AppendUint32([]byte{0}, uint32(id)), encoder)
	for i, event := range events {
		body, err := encoder.Encode(&codecs.Record{Value: []byte{}}, event.Value)
		if err != nil {
			return config, fmt.Errorf("line %d: %w", event.Line, err)
		}
		events[i].Value = append(prefix[:len(prefix):len(prefix)], body...)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return config, err
	}
	server := &http.Server{Handler: registry.Handler(), ReadHeaderTimeout: time.Minute}
	context.AfterFunc(ctx, func() { server.Close() })
	go func() { _ = server.Serve(listener) }() // it ends only with ctx
	config.Registry.URLs = []string{"http://" + listener.Addr().String()}
	return config, nil
}

func register(registry *srfake.Registry, d payloads.Definition) (id int, err error) {
	var references []sr.SchemaReference
	for i, imported := range d.Imports {
		subject := fmt.Sprint("import-", i)
		_, version, err := registry.RegisterSchema(subject, sr.Schema{Schema: imported.Text, Type: d.Type})
		if err != nil {
			return 0, err
		}
		references = append(references, sr.SchemaReference{Name: imported.Name, Subject: subject, Version: version})
	}
	id, _, err = registry.RegisterSchema(sourceTopic+"-value", sr.Schema{Schema: d.Text, Type: d.Type, References: references})
	return id, err
}

// fetchSchemas fails if the registry gives no answer. A stage would wait for it for ever.
func (c *Command) fetchSchemas(events []eventfile.Event) error {
	parser, err := c.Parser()
	if err != nil || !c.Decoder().HasSchemas() {
		return err
	}
	for _, event := range events {
		r := event.Record()
		refusal := parser.Parse(&r, new(codecs.Event))
		if refusal != nil && refusal.Transient {
			return refusal.Err()
		}
	}
	return nil
}

// shown returns a released value as it is written out: as JSON if it has a schema that is known.
func (c *Command) shown(r *codecs.Record) ([]byte, error) {
	if !c.Decoder().HasSchemas() {
		return r.Value, nil
	}
	text, err := c.Decoder().Value(r)
	if _, permanent := fault.Reason(err); permanent {
		return r.Value, nil
	}
	return text, err
}
