package payloads

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/avro/atype"
)

func (c *avroCodec) encode(text []byte) ([]byte, error) {
	value, err := decodeJSON(text)
	if err == nil {
		value, err = c.root.native(value)
	}
	if err != nil {
		return nil, err
	}
	return c.library.Encode(value)
}

// decodeJSON keeps every digit of a number.
func decodeJSON(text []byte) (value any, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	err = decoder.Decode(&value)
	return value, err
}

// native turns JSON, as [avroReader.appendValue] writes it, into what the library encodes.
func (t *avroType) native(value any) (any, error) {
	if t.kind == avroUnion {
		return t.nativeBranch(value)
	}
	switch v := value.(type) {
	case nil:
		if t.kind == avroNull {
			return nil, nil
		}
	case bool:
		if t.kind == avroBoolean {
			return v, nil
		}
	case json.Number:
		_, errWhole := v.Int64()
		if t.kind == avroLong && errWhole == nil || t.kind == avroFloat || t.kind == avroDouble || t.isDecimal() {
			return v, nil
		}
	case string:
		return t.nativeText(v)
	case []any:
		if t.kind == avroArray {
			return t.nativeElements(v)
		}
	case map[string]any:
		if t.kind == avroMap || t.kind == avroRecord {
			return t.nativeMembers(v)
		}
	}
	return nil, t.mismatch(value)
}

func (t *avroType) isDecimal() bool {
	return t.logical == atype.Decimal || t.logical == atype.BigDecimal
}

func (t *avroType) mismatch(value any) error {
	text, _ := json.Marshal(value) // it came from JSON
	return fmt.Errorf("%.60s is not of type %s", text, t.name)
}

// nativeBranch takes the first branch that the value fits.
func (t *avroType) nativeBranch(value any) (any, error) {
	var errs []error
	for _, branch := range t.branches {
		if branch.kind == avroNull && value != nil {
			continue
		}
		native, err := branch.native(value)
		switch {
		case err != nil:
			errs = append(errs, err)
		case value == nil:
			return nil, nil
		default:
			return map[string]any{branch.name: native}, nil
		}
	}
	return nil, errors.Join(append(errs, errors.New("no branch of its union fits"))...)
}

func (t *avroType) nativeText(text string) (any, error) {
	unit, isTime := avroTimes[t.logical]
	switch {
	case t.kind == avroString, t.kind == avroEnum && slices.Contains(t.symbols, text), t.logical == atype.UUID, t.isDecimal():
		return text, nil
	case t.logical == atype.Date:
		return time.Parse(time.DateOnly, text)
	case isTime:
		return time.Parse(unit.layout, text)
	case t.kind == avroBytes || t.kind == avroFixed:
		return base64.StdEncoding.DecodeString(text)
	case (t.kind == avroFloat || t.kind == avroDouble) && slices.Contains([]string{"NaN", "Infinity", "-Infinity"}, text):
		return strconv.ParseFloat(text, 64)
	}
	return nil, t.mismatch(text)
}

func (t *avroType) nativeElements(elements []any) (any, error) {
	natives := make([]any, len(elements))
	for i, element := range elements {
		native, err := t.items.native(element)
		if err != nil {
			return nil, fmt.Errorf("%d: %w", i, err)
		}
		natives[i] = native
	}
	return natives, nil
}

// nativeMembers refuses a member that the record does not have, which would otherwise be lost.
func (t *avroType) nativeMembers(members map[string]any) (any, error) {
	natives := map[string]any{}
	for name, member := range members {
		typ := t.items
		if t.kind == avroRecord {
			f := t.field(name)
			if f == nil {
				return nil, fmt.Errorf("%s has no field %q", t.name, name)
			}
			typ = f.typ
		}
		native, err := typ.native(member)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		natives[name] = native
	}
	for _, f := range t.fields {
		if _, given := members[string(f.names[0])]; !given && f.byDefault == nil && f.typ.kind != avroUnion {
			return nil, fmt.Errorf("%s needs the field %q", t.name, f.names[0])
		}
	}
	return natives, nil
}
