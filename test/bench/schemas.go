package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"net/http/httptest"

	"github.com/bufbuild/protocompile"
	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/pipeline/conn"
)

// The schemas have the generator's fields, in its order.
const (
	eventAvro = `{"type":"record","name":"Event","fields":[{"name":"event_id","type":"string"},{"name":"tenant_id","type":"string"},
		{"name":"order_id","type":"string"},{"name":"version","type":"long"},{"name":"sent_us","type":"long"},{"name":"type","type":"string"},
		{"name":"data","type":{"type":"record","name":"Data","fields":[{"name":"cents","type":"long"},{"name":"customer","type":"string","default":""},
			{"name":"items","default":[],"type":{"type":"array","items":{"type":"record","name":"Item","fields":[
				{"name":"sku","type":"string"},{"name":"qty","type":"int"}]}}},{"name":"note","type":"string"}]}}]}`
	eventProtobuf = `syntax = "proto3";
		message Event { string event_id = 1; string tenant_id = 2; string order_id = 3; int64 version = 4; int64 sent_us = 5; string type = 6; Data data = 7; }
		message Data { int64 cents = 1; string customer = 2; repeated Item items = 3; string note = 4; }
		message Item { string sku = 1; int32 qty = 2; }`
)

// schemas drains the same events as JSON, as Avro and as Protobuf.
func schemas(ctx context.Context, r *rig) error {
	registry := srfake.NewRegistry()
	server := httptest.NewServer(registry.Handler())
	defer server.Close()
	decoder, errDecoder := codecs.NewDecoder(conn.Config{Registry: conn.Registry{URLs: []string{server.URL}}})
	asAvro, errAvro := avroEncoding(registry, decoder)
	asProtobuf, errProtobuf := protobufEncoding(ctx, registry, decoder)
	if err := errors.Join(errDecoder, errAvro, errProtobuf); err != nil {
		return err
	}
	var errs []error
	for _, c := range []contender{orderly(3), inPlace()} {
		plain := r.standardBacklog()
		plain.encoding = asJSON
		entries := []entry{draining(c, plain)}
		for _, e := range []*encoding{asAvro, asProtobuf} {
			w, encoded := r.standardBacklog(), c.with("--schema-registry "+server.URL)
			w.encoding, encoded.label = e, c.label+", "+e.name
			entries = append(entries, draining(encoded, w))
		}
		f, err := r.measure(ctx, "standard", r.Runs, entries...)
		r.report.atLeast(c.label+": Avro's events/s, times JSON's", times(perSecond, f[1], f[0]), 1)
		r.report.atLeast(c.label+": Protobuf's events/s, times JSON's", times(perSecond, f[2], f[0]), 1)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// encoding writes the generator's JSON as a registry's producer would, with the format's own library.
type encoding struct {
	name    string
	encode  func(text []byte) ([]byte, error)
	decoder *codecs.Decoder
}

var asJSON = &encoding{name: "JSON", encode: func(text []byte) ([]byte, error) { return text, nil }}

func register(registry *srfake.Registry, subject string, schema sr.Schema) (prefix []byte, err error) {
	id, _, err := registry.RegisterSchema(subject, schema)
	return binary.BigEndian.AppendUint32([]byte{0}, uint32(id)), err
}

func avroEncoding(registry *srfake.Registry, decoder *codecs.Decoder) (*encoding, error) {
	prefix, err := register(registry, "avro", sr.Schema{Schema: eventAvro})
	schema := avro.MustParse(eventAvro)
	return &encoding{"Avro", func(text []byte) ([]byte, error) {
		var value any
		if err := schema.DecodeJSON(text, &value); err != nil {
			return nil, err
		}
		return schema.AppendEncode(append(make([]byte, 0, len(text)), prefix...), value)
	}, decoder}, err
}

func protobufEncoding(ctx context.Context, registry *srfake.Registry, decoder *codecs.Decoder) (*encoding, error) {
	source := &protocompile.SourceResolver{Accessor: protocompile.SourceAccessorFromMap(map[string]string{"event.proto": eventProtobuf})}
	files, err := (&protocompile.Compiler{Resolver: source}).Compile(ctx, "event.proto")
	if err != nil {
		return nil, err
	}
	prefix, err := register(registry, "protobuf", sr.Schema{Schema: eventProtobuf, Type: sr.TypeProtobuf})
	prefix = append(prefix, 0) // the first message
	return &encoding{"Protobuf", func(text []byte) ([]byte, error) {
		message := dynamicpb.NewMessage(files[0].Messages().Get(0))
		if err := protojson.Unmarshal(text, message); err != nil {
			return nil, err
		}
		// Generated code writes fields in order too.
		return proto.MarshalOptions{Deterministic: true}.MarshalAppend(append(make([]byte, 0, len(text)), prefix...), message)
	}, decoder}, err
}

// produce sends a workload in its encoding.
func (w workload) produce(ctx context.Context, client *kgo.Client, topic string) error {
	if w.encoding == nil {
		_, err := w.Produce(ctx, client, topic)
		return err
	}
	// Encoding comes first, since a slow encoder would leave smaller batches, which cost more to read.
	var records []*kgo.Record
	for e := range w.All() {
		value, err := w.encoding.encode(e.Value)
		if err != nil {
			return err
		}
		records = append(records, &kgo.Record{Topic: topic, Key: []byte(e.Tenant), Value: value})
	}
	failure := kgo.AbortingFirstErrPromise(client)
	for _, record := range records {
		client.Produce(ctx, record, failure.Promise())
	}
	return errors.Join(client.Flush(ctx), failure.Err())
}

// original returns the generator's JSON for a value of the output. What it returns for a wrong value fails the audit.
func (e *encoding) original(value []byte) []byte {
	if e == nil || e == asJSON {
		return value
	}
	record := codecs.Record{Value: value}
	text, err := e.decoder.Value(&record)
	if err != nil || !e.decoder.Encoded(&record) {
		return nil
	}
	for _, absent := range []string{`,"customer":""`, `,"items":[]`} {
		text = bytes.Replace(text, []byte(absent), nil, 1)
	}
	return text
}
