package sink

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// arrayCodec writes a batch's columns. pgx would box each element, and copy its buffer many times as that grows.
type arrayCodec struct{ *pgtype.ArrayCodec }

func useArrayCodec(_ context.Context, conn *pgx.Conn) error {
	for _, name := range []string{"_text", "_bytea"} {
		own, _ := conn.TypeMap().TypeForName(name) // pgx has both built in
		conn.TypeMap().RegisterType(&pgtype.Type{Name: name, OID: own.OID, Codec: arrayCodec{own.Codec.(*pgtype.ArrayCodec)}})
	}
	return nil
}

func (c arrayCodec) PlanEncode(m *pgtype.Map, oid uint32, format int16, value any) pgtype.EncodePlan {
	if format == pgtype.BinaryFormatCode {
		switch value.(type) {
		case []string:
			return arrayPlan[string]{c.ElementType.OID, func(string) bool { return false }}
		case [][]byte:
			return arrayPlan[[]byte]{c.ElementType.OID, func(element []byte) bool { return element == nil }}
		}
	}
	return c.ArrayCodec.PlanEncode(m, oid, format, value)
}

type arrayPlan[T string | []byte] struct {
	elementType uint32
	isNull      func(T) bool
}

func (p arrayPlan[T]) Encode(value any, buf []byte) ([]byte, error) {
	const null = 0xFFFFFFFF
	elements := value.([]T)
	if elements == nil {
		return nil, nil
	}
	size, hasNull := 20+4*len(elements), uint32(0)
	for _, element := range elements {
		size += len(element)
		if p.isNull(element) {
			hasNull = 1
		}
	}
	if size > cap(buf)-len(buf) {
		buf = slices.Grow(buf, max(size, len(buf)))
	}
	// The array has one dimension, which counts from 1.
	for _, word := range [...]uint32{1, hasNull, p.elementType, uint32(len(elements)), 1} {
		buf = binary.BigEndian.AppendUint32(buf, word)
	}
	for _, element := range elements {
		if p.isNull(element) {
			buf = binary.BigEndian.AppendUint32(buf, null)
		} else {
			buf = append(binary.BigEndian.AppendUint32(buf, uint32(len(element))), element...)
		}
	}
	return buf, nil
}
