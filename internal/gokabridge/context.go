package gokabridge

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/IBM/sarama"
	"github.com/lovoo/goka"

	"github.com/orderly/orderly/internal/formats"
)

// EmitHeaders returns the headers of goka.WithCtxEmitHeaders, by name. An option is a function of a type that goka
// does not export, so only reflection can call it.
func EmitHeaders(options []goka.ContextOption) (headers []formats.Header) {
	if len(options) == 0 {
		return nil
	}
	applied := reflect.New(reflect.TypeFor[goka.ContextOption]().In(0).Elem())
	for _, option := range options {
		reflect.ValueOf(option).Call([]reflect.Value{applied})
	}
	for it := applied.Elem().FieldByName("emitHeaders").MapRange(); it.Next(); {
		headers = append(headers, formats.Header{Key: it.Key().String(), Value: it.Value().Bytes()})
	}
	slices.SortFunc(headers, func(a, b formats.Header) int { return strings.Compare(a.Key, b.Key) })
	return headers
}

// Inspect returns the graph that a callback's context belongs to, and its record with the headers in order.
// goka's API shows neither, so they are read from its own context, which c may wrap.
func Inspect(c goka.Context, value []byte) (*goka.GroupGraph, formats.Record, error) {
	own, ok := unwrap(reflect.ValueOf(c))
	if !ok {
		return nil, formats.Record{}, fmt.Errorf("context %T is not goka's, and has no field of type goka.Context that is", c)
	}
	r := formats.Record{
		Position: formats.Position{Topic: string(c.Topic()), Partition: c.Partition(), Offset: c.Offset(), Timestamp: c.Timestamp()},
		Key:      []byte(c.Key()), Value: value,
	}
	headers := own.FieldByName("msg").Elem().FieldByName("headers")
	for i := range headers.Len() {
		h := pointer[sarama.RecordHeader](headers.Index(i))
		r.Headers = append(r.Headers, formats.Header{Key: string(h.Key), Value: h.Value})
	}
	return pointer[goka.GroupGraph](own.FieldByName("graph")), r, nil
}

// pointer returns the value of an unexported field. It panics if an upgrade of goka has changed the field's type.
func pointer[T any](field reflect.Value) *T {
	return reflect.NewAt(field.Type().Elem(), field.UnsafePointer()).Interface().(*T)
}

var contextType = reflect.TypeFor[goka.Context]()

// unwrap finds goka's own context under any wrappers of goka.WithContextWrapper.
func unwrap(v reflect.Value) (reflect.Value, bool) {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	if v.Kind() != reflect.Struct {
		return v, false
	}
	if t := v.Type(); t.PkgPath() == contextType.PkgPath() && t.Name() == "cbContext" {
		return v, true
	}
	for i := range v.NumField() {
		if !v.Field(i).Type().Implements(contextType) {
			continue
		}
		if own, ok := unwrap(v.Field(i)); ok {
			return own, true
		}
	}
	return v, false
}
