package sink

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-faster/jx"
	"github.com/google/uuid"
)

// family is the column types that take the same values.
type family int

const (
	// otherFamily is text that the database reads by its own rules.
	otherFamily family = iota
	textFamily
	integerFamily
	decimalFamily
	floatFamily
	booleanFamily
	timeFamily
	dateFamily
	clockFamily
	uuidFamily
	jsonFamily
	bytesFamily
	arrayFamily
)

// valueType turns values into the one text that a column stores unchanged, so that the audit can compare the two
// and keys that the database takes for one are one here too.
type valueType struct {
	family family
	// size is the characters of a text, the bits of a float, or the digits after the point of a decimal or a time.
	// It is negative if any will do.
	size int
	// padded is true for a text that loses its trailing spaces, and zoned for a time that is written with its zone.
	padded, zoned bool
	// bits is the size of a signed integer, if the database would round a larger one or not name the column.
	bits int
	// check, if set, refuses or respells a text that the database would take for another value.
	check func(text []byte) ([]byte, error)
	// epochs says how to read a number as a time.
	epochs epochs
	// stringified is true when a JSON value comes as a string that holds it.
	stringified bool
}

var (
	typeParts = regexp.MustCompile(`^(\w*(?: varying| precision)?) ?(?:\((\d+)(?:, ?(\d+))?\))?(.*)$`)
	families  = map[family]*regexp.Regexp{
		textFamily:    regexp.MustCompile(`^((tiny|medium|long|ci)?text|n?(var)?char|character( varying)?|bpchar|clob|string|enum|set|name|)$`),
		integerFamily: regexp.MustCompile(`^((tiny|small|medium|big)?int[248]?|integer|year)$`),
		decimalFamily: regexp.MustCompile(`^(numeric|decimal)$`),
		floatFamily:   regexp.MustCompile(`^(real|float|double( precision)?)$`),
		booleanFamily: regexp.MustCompile(`^bool(ean)?$`),
		timeFamily:    regexp.MustCompile(`^(timestamp(tz)?|datetime)$`),
		dateFamily:    regexp.MustCompile(`^date$`),
		clockFamily:   regexp.MustCompile(`^time$`),
		uuidFamily:    regexp.MustCompile(`^uuid$`),
		jsonFamily:    regexp.MustCompile(`^jsonb?$`),
		bytesFamily:   regexp.MustCompile(`^(bytea|(tiny|medium|long)?blob|(var)?binary)$`),
	}
)

// parseType reads a type as any of the engines spells it. scale is the second number in its brackets, or negative.
func parseType(spelled string) (t valueType, name string, scale int) {
	parts := typeParts.FindStringSubmatch(strings.ReplaceAll(spelled, "\n", " "))
	name, t.size, scale = parts[1], numberOr(parts[2], -1), numberOr(parts[3], -1)
	for f, names := range families {
		if names.MatchString(name) {
			t.family = f
		}
	}
	t.zoned = strings.Contains(parts[4], "with time zone")
	switch {
	case strings.HasSuffix(spelled, "[]"):
		t.family = arrayFamily
	case t.family == clockFamily && t.zoned, name == "" && spelled != "", strings.HasPrefix(parts[4], "."):
		t.family = otherFamily
	case t.family == decimalFamily && t.size >= 0:
		t.size = max(scale, 0)
	case t.family == floatFamily:
		t.size = 64
	case t.family == bytesFamily && name != "binary":
		t.size = -1
	}
	t.padded = name == "char" || name == "character" || name == "bpchar"
	return t, name, scale
}

func numberOr(digits string, otherwise int) int {
	n, err := strconv.Atoi(digits)
	if err != nil {
		return otherwise
	}
	return n
}

// fromJSON returns the text for a JSON value that is not null.
func (t *valueType) fromJSON(raw []byte) ([]byte, error) {
	if raw[0] != '"' {
		switch {
		case raw[0] == '{' && t.family != jsonFamily && t.family != textFamily:
			return t.fromObject(raw)
		case raw[0] == '[' && t.family == arrayFamily:
			return appendArray(nil, jx.DecodeBytes(raw))
		case t.family == bytesFamily:
			return nil, errors.New("is not a string")
		}
		return t.fromText(raw)
	}
	text := raw[1 : len(raw)-1]
	if bytes.IndexByte(text, '\\') >= 0 {
		var err error
		if text, err = jx.DecodeBytes(raw).StrAppend([]byte{}); err != nil {
			return nil, err
		}
	}
	switch t.family {
	case jsonFamily:
		nested := t.stringified || bytes.HasPrefix(text, []byte("{")) || bytes.HasPrefix(text, []byte("["))
		if !nested || !json.Valid(text) {
			return raw, nil
		}
	case bytesFamily:
		decoded, err := base64.StdEncoding.AppendDecode([]byte{}, text)
		if err != nil {
			return nil, errors.New("is not base64, as bytes in JSON are")
		}
		text = decoded
	}
	return t.fromText(text)
}

// fromObject reads the wrappers in which Debezium writes a decimal of any scale, and MongoDB its types.
func (t *valueType) fromObject(raw []byte) ([]byte, error) {
	var members map[string]json.RawMessage
	var decimal struct {
		Scale *int16
		Value []byte
	}
	_ = json.Unmarshal(raw, &members) // it has been checked
	for name, value := range members {
		if len(members) == 1 && strings.HasPrefix(name, "$") {
			return t.fromJSON(value)
		}
	}
	if json.Unmarshal(raw, &decimal) != nil || decimal.Scale == nil || len(decimal.Value) == 0 {
		return nil, errors.New("is an object")
	}
	n := new(big.Int).SetBytes(decimal.Value)
	if decimal.Value[0] >= 0x80 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(decimal.Value))))
	}
	return t.fromText(fmt.Appendf(nil, "%de%d", n, -int(*decimal.Scale)))
}

// fromText returns the text for a value's own, or for what the database gives back. It never returns nil with no error.
func (t *valueType) fromText(text []byte) ([]byte, error) {
	text, err := t.convert(text)
	if err != nil || t.check == nil {
		return text, err
	}
	return t.check(text)
}

func (t *valueType) convert(text []byte) ([]byte, error) {
	switch t.family {
	case textFamily:
		return t.text(text)
	case integerFamily:
		text, err := integerText(text)
		if err == nil && t.bits > 0 {
			if _, err := strconv.ParseInt(string(text), 10, t.bits); err != nil {
				return nil, fmt.Errorf("does not fit %d bits", t.bits)
			}
		}
		return text, err
	case decimalFamily:
		return decimalText(text, t.size)
	case floatFamily:
		n, err := strconv.ParseFloat(string(text), t.size)
		if err != nil {
			return nil, errors.New("is not a number of that size")
		} else if n == 0 || math.IsNaN(n) {
			n = math.Abs(n)
		}
		return strconv.AppendFloat(nil, n, 'g', -1, t.size), nil
	case booleanFamily:
		yes, err := strconv.ParseBool(string(text))
		if err != nil {
			return nil, errors.New("is not true, false, 1 or 0")
		}
		return booleanText(yes), nil
	case timeFamily, dateFamily, clockFamily:
		return t.time(string(text))
	case uuidFamily:
		id, err := uuid.ParseBytes(text)
		if err != nil {
			return nil, errors.New("is not a UUID")
		}
		return id.MarshalText()
	case bytesFamily:
		return hex.AppendEncode([]byte{}, append(text[:len(text):len(text)], make([]byte, max(t.size-len(text), 0))...)), nil
	}
	return text, nil
}

func (t *valueType) text(text []byte) ([]byte, error) {
	if t.padded {
		text = text[:len(bytes.TrimRight(text, " "))]
	}
	// The databases would cut spaces off without a word.
	if t.size >= 0 && len(text) > t.size && utf8.RuneCount(text) > t.size {
		return nil, fmt.Errorf("has more than %d characters", t.size)
	}
	return text, nil
}

func booleanText(yes bool) []byte {
	if yes {
		return []byte("1")
	}
	return []byte("0")
}

func integerText(text []byte) ([]byte, error) {
	if yes := bytes.EqualFold(text, []byte("true")); yes || bytes.EqualFold(text, []byte("false")) {
		return booleanText(yes), nil
	}
	text, err := decimalText(text, -1)
	whole, fraction, _ := bytes.Cut(text, []byte("."))
	if err != nil || len(bytes.Trim(fraction, "0")) > 0 {
		return nil, errors.New("is not a whole number")
	}
	return whole, nil
}

// A longer exponent would take much memory, and fits no column.
var decimalNumber = regexp.MustCompile(`^[-+]?(?:\d+\.?(\d*)|\.(\d+))(?:[eE]([-+]?\d{1,3}))?$`)

var errNotNumber = errors.New("is not a number")

// decimalText rounds as the databases do, half away from zero. With a scale, it drops the zeros at the end.
func decimalText(text []byte, scale int) ([]byte, error) {
	whole, fraction, pointed := bytes.Cut(bytes.TrimPrefix(text, []byte("-")), []byte("."))
	plain := isDigits(whole) && (whole[0] != '0' || len(whole) == 1 && text[0] != '-') && (!pointed || isDigits(fraction))
	if !plain || scale >= 0 && len(fraction) > scale {
		parts := decimalNumber.FindSubmatch(text)
		if parts == nil || len(text) > 1000 {
			return nil, errNotNumber
		}
		digits := scale
		if scale < 0 {
			digits = max(len(parts[1])+len(parts[2])-numberOr(string(parts[3]), 0), 0)
		}
		n, _ := new(big.Rat).SetString(string(text))
		text, pointed = []byte(n.FloatString(digits)), digits > 0
		if len(bytes.Trim(text, "-0.")) == 0 {
			text = bytes.TrimPrefix(text, []byte("-"))
		}
	}
	if scale >= 0 && pointed {
		text = bytes.TrimSuffix(bytes.TrimRight(text, "0"), []byte("."))
	}
	return text, nil
}

func isDigits(text []byte) bool {
	for _, c := range text {
		if c < '0' || c > '9' {
			return false
		}
	}
	return len(text) > 0
}

var arrayEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// appendArray writes a JSON array as one of Postgres's.
func appendArray(text []byte, d *jx.Decoder) ([]byte, error) {
	text = append(text, '{')
	err := d.Arr(func(d *jx.Decoder) (err error) {
		var element string
		switch d.Next() {
		case jx.Array:
			text, err = appendArray(text, d)
			text = append(text, ',')
			return err
		case jx.Null:
			text = append(text, "NULL,"...)
			return d.Null()
		case jx.String:
			element, err = d.Str()
		default:
			var raw jx.Raw
			raw, err = d.Raw()
			element = strings.TrimSpace(raw.String())
		}
		text = append(text, `"`+arrayEscapes.Replace(element)+`",`...)
		return err
	})
	return append(bytes.TrimSuffix(text, []byte(",")), '}'), err
}
