package sink

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/selectors"
)

// target is the user's table, with what fills each of its columns.
type target struct {
	*table
	// mapped starts with the columns of the key, which are keyed many. primary is true if that is the table's first key.
	mapped  []mappedColumn
	keyed   int
	primary bool
	deletes []string
	// fields selects each mapped column and then the format's row, and deleted the key's from a delete.
	fields, deleted *selectors.Extractor
	// imaged is true when every event but a delete should have the row.
	imaged   bool
	debezium bool
	// occupied is set once a new order has turned out to have a row already.
	occupied atomic.Bool
}

type mappedColumn struct {
	foundColumn
	valueType
	quoted, place string
	// named is true if a flag names the column. Any other may be one that events never have.
	named bool
	// attribute is set if the place is not a selector.
	attribute func(*Event, Stream) []byte
}

// prepareTarget reads the user's table, and checks that the mapping fits it.
func (s *sqlSink) prepareTarget(ctx context.Context, tx *sql.Tx) error {
	user := s.table.beside(s.table.target)
	user.stream = s.table.stream
	found, err := s.columns(ctx, tx, user)
	if err != nil {
		return err
	} else if len(found) == 0 {
		return misconfigured(fmt.Errorf("there is no table %s, or the user has no rights on it; --sql-mode columns fills one that you have created", user))
	}
	if err := s.engine.vet(ctx, tx, user); err != nil {
		return err
	}
	keys, err := s.engine.keys(ctx, tx, user)
	if err != nil {
		return fmt.Errorf("read the keys of %s: %w", user, err)
	}
	if s.target, err = newTarget(user, found, keys, s.config.Mapping, s.engine); err != nil {
		return misconfigured(fmt.Errorf("table %s: %w", user, err))
	}
	if s.target.keyedByOrder() {
		return nil
	}
	// No two orders may have one row, as they would under a key that leaves the tenant out.
	s.table.key += ", UNIQUE (row_key)"
	keys, err = s.engine.keys(ctx, tx, s.table)
	if err == nil && len(keys) > 0 && !slices.ContainsFunc(keys, func(key []string) bool { return slices.Equal(key, []string{"row_key"}) }) {
		return misconfigured(fmt.Errorf("table %s was filled by a key of @tenant and @order, and now has %s; to go on with that, run: CREATE UNIQUE INDEX %s ON %s (row_key)",
			user, s.target.keyNames(), user.dialect.quote("orderly__"+digest(s.table.target)), s.table))
	}
	return err
}

// keyedByOrder reports whether the key has both ids unchanged, so that no index need keep two orders from one row.
func (t *target) keyedByOrder() bool {
	has := func(place string) bool {
		return slices.ContainsFunc(t.mapped[:t.keyed], func(c mappedColumn) bool { return c.place == place && c.family == textFamily && !c.padded })
	}
	return has("@tenant") && has("@order")
}

func newTarget(user *table, found []foundColumn, keys [][]string, m Mapping, e engine) (*target, error) {
	format, row := user.stream.Format, m.row(user.stream.Row)
	t := &target{
		table: user, deletes: row.DeleteTypes, debezium: format == "debezium",
	}
	places, err := placesOf(found, m, row, user.stream.Filled)
	if err != nil {
		return nil, err
	}
	units, err := m.units()
	if err != nil {
		return nil, err
	}
	for name := range units {
		if name != "" && findColumn(found, name) < 0 {
			return nil, fmt.Errorf("--sql-time-unit names %q, which is not one of its columns", name)
		}
	}
	for i, c := range found {
		if places[i] == "" {
			continue
		}
		mapped := mappedColumn{foundColumn: c, valueType: e.valueType(c), quoted: user.dialect.quote(c.name), place: places[i], attribute: attributes[places[i]]}
		mapped.epochs, mapped.stringified = newEpochs(cmp.Or(units[strings.ToLower(c.name)], units[""]), t.debezium), t.debezium
		mapped.named = places[i] != byName(row.Fields, c)
		t.mapped = append(t.mapped, mapped)
	}
	if err := cmp.Or(t.chooseKey(keys), t.checkStillFilled(found, m)); err != nil {
		return nil, err
	}
	return t, t.compile(row)
}

// checkStillFilled refuses a start that would stop writing a field without being told to: one that lacks an earlier
// start's flag, or follows the renaming of a column that goes by name.
func (t *target) checkStillFilled(found []foundColumn, m Mapping) error {
	named, _ := m.places() // they have been checked
	added := slices.IndexFunc(t.mapped, func(c mappedColumn) bool { return !c.named && !slices.Contains(t.stream.Filled, c.name) })
	for _, name := range t.stream.Filled {
		switch at := findColumn(found, name); {
		case slices.ContainsFunc(t.mapped, func(c mappedColumn) bool { return c.name == name }):
		case slices.ContainsFunc(named, func(pair [2]string) bool { return strings.EqualFold(pair[0], name) }):
		case at >= 0 && !found[at].generated:
			return fmt.Errorf("its column %q has been filled so far, and these flags leave it out; map it again, or give --sql-column %[1]s=none", name)
		case at < 0 && added >= 0:
			return fmt.Errorf("its column %q is gone, and %q is new; if it was renamed, say which field fills it with --sql-column %[2]s=PLACE and --sql-row, "+
				"and otherwise give --sql-column %[1]s=none", name, t.mapped[added].name)
		}
	}
	return nil
}

func byName(template string, c foundColumn) string {
	return strings.ReplaceAll(template, "*", selectors.Path(c.name))
}

// placesOf returns the place of each column, which is empty for one that is left alone.
func placesOf(found []foundColumn, m Mapping, row codecs.Row, filled []string) ([]string, error) {
	named, err := m.places()
	if err != nil {
		return nil, err
	}
	places := make([]string, len(found))
	for _, pair := range named {
		at := slices.IndexFunc(found, func(c foundColumn) bool { return c.name == pair[0] })
		if at < 0 {
			at = findColumn(found, pair[0])
		}
		switch {
		case at < 0 && pair[1] == codecs.None && len(filled) > 0: // it may have been dropped since
			continue
		case at < 0:
			return nil, fmt.Errorf("--sql-column names %q, but its columns are %s", pair[0], strings.Join(pluck(found, func(c foundColumn) string { return c.name }), ", "))
		case places[at] != "":
			return nil, fmt.Errorf("--sql-column names %q twice; separate several places by commas", pair[0])
		case found[at].generated && pair[1] != codecs.None:
			return nil, fmt.Errorf("--sql-column names %q, which the database computes", pair[0])
		}
		places[at] = pair[1]
	}
	for i, c := range found {
		if places[i] == codecs.None {
			places[i] = ""
		} else if places[i] == "" && !c.generated {
			places[i] = byName(row.Fields, c)
		}
		if places[i] == "" && c.required() {
			return nil, fmt.Errorf("its column %q is NOT NULL and has no default; fill it with --sql-column %s=PLACE", c.name, c.name)
		}
	}
	return places, nil
}

// chooseKey takes the first unique key whose columns are all mapped, and moves those to the front.
func (t *target) chooseKey(keys [][]string) error {
	index := func(name string) int {
		return slices.IndexFunc(t.mapped, func(c mappedColumn) bool { return c.name == name })
	}
	at := slices.IndexFunc(keys, func(key []string) bool { return !slices.Contains(pluck(key, index), -1) })
	if len(keys) == 0 {
		return errors.New("it has no primary key or unique key, which must say which row is an order's")
	} else if at < 0 {
		return fmt.Errorf("its key (%s) says which row is an order's, so --sql-column must fill all of it, as in %s=@order",
			strings.Join(keys[0], ", "), keys[0][len(keys[0])-1])
	}
	t.keyed, t.primary = len(keys[at]), at == 0
	for i, name := range keys[at] {
		from := index(name)
		t.mapped[i], t.mapped[from] = t.mapped[from], t.mapped[i]
		if c := t.mapped[i]; c.family == otherFamily || c.family == jsonFamily || c.family == arrayFamily || c.family == floatFamily {
			return fmt.Errorf("its key has the column %q of type %s, whose values cannot be compared here", c.name, c.kind)
		}
	}
	return nil
}

func (t *target) compile(row codecs.Row) (err error) {
	fields := make([]selectors.Field, len(t.mapped))
	deleted := make([]selectors.Field, len(t.mapped))
	for i, c := range t.mapped {
		fields[i] = selectors.Field{Name: "column", Flag: "--sql-column " + c.name, Optional: true, Raw: true}
		if c.attribute == nil {
			fields[i].Selector = c.place
			t.imaged = t.stream.Row.Fields != ""
		}
		deleted[i] = fields[i]
		inRow := strings.Split(byName(t.stream.Row.Fields, c.foundColumn), ",")
		if row.Deleted != "" && c.attribute == nil && slices.Contains(inRow, strings.Split(c.place, ",")[0]) {
			deleted[i].Selector = byName(row.Deleted, c.foundColumn)
		}
	}
	whole := selectors.Field{Name: "row", Flag: "--format", Optional: true, Raw: true}
	if t.imaged && t.debezium {
		whole.Selector = strings.ReplaceAll(t.stream.Row.Fields, ".*", "")
	}
	fields = append(fields, whole)
	t.fields, err = t.extractor(fields)
	if err == nil {
		t.deleted, err = t.extractor(deleted[:t.keyed])
	}
	return err
}

func (t *target) extractor(fields []selectors.Field) (*selectors.Extractor, error) {
	x, err := selectors.NewExtractor(fields...)
	if err != nil {
		return nil, err
	}
	return x.Using(t.stream.Decoder), nil
}

func (t *target) needsTypes() bool {
	return len(t.deletes) > 0 || slices.ContainsFunc(t.mapped, func(c mappedColumn) bool { return c.place == "@type" })
}

func (t *target) isDelete(e *Event) bool { return slices.Contains(t.deletes, e.Type) }

// cell is what events say of one column. With no text it is NULL.
type cell struct {
	text []byte
	set  bool
}

// read sets those cells that are not set yet and that the event has, and returns how many are left. A delete has only
// the key's. raw is scratch space, with an entry for each field.
func (t *target) read(e *Event, cells []cell, raw [][]byte) (left int, err error) {
	extractor, deleted := t.fields, t.isDelete(e)
	if deleted {
		extractor, cells = t.deleted, cells[:t.keyed]
	}
	record := codecs.Record{Value: e.Payload, Headers: pluck(e.Headers, func(h Header) codecs.Header { return codecs.Header(h) })}
	if e.Encoded != nil {
		record.Value = e.Encoded // only its schema knows a field's earlier names
	} else if len(e.Payload) == 0 {
		record.Value = []byte("{}")
	}
	if refusal := extractor.Extract(&record, raw); refusal != nil {
		return 0, errors.New(refusal.Message)
	}
	raw, row := raw[:len(t.mapped)], raw[len(t.mapped)]
	// A field can be removed from a document. Debezium has MongoDB's in a string.
	document := !deleted && (t.stream.Format == "dynamodb" || bytes.HasPrefix(row, []byte(`"`)))
	if !deleted && t.imaged && !slices.ContainsFunc(raw, func(value []byte) bool { return value != nil }) {
		return 0, fmt.Errorf("the event has none of the row's fields, such as %s; have the source send whole rows, or name its type in --sql-delete", t.mapped[0].place)
	}
	for i := range cells {
		c := &t.mapped[i]
		if cells[i].set {
			continue
		}
		if cells[i], err = t.cellOf(c, e, raw[i], document); err != nil {
			return 0, err
		} else if !cells[i].set {
			left++
		}
	}
	return left, nil
}

func (t *target) cellOf(c *mappedColumn, e *Event, raw []byte, document bool) (_ cell, err error) {
	var text []byte
	switch {
	case c.attribute != nil:
		raw = c.attribute(e, t.stream)
		if raw != nil && c.family == jsonFamily && c.place != "@payload" {
			text, err = json.Marshal(string(raw))
		} else if raw != nil {
			text, err = c.fromText(raw)
		}
	case raw == nil:
		return cell{set: document && c.nullable && !c.defaulted}, nil
	case t.debezium && isUnchanged(raw):
		if e.Type == "c" {
			return cell{}, fmt.Errorf("column %s has no value in this new row, as when an update changes the key and Postgres leaves a large value out; "+
				"replay the event with the value in its --payload, and set the table's REPLICA IDENTITY to FULL", c.name)
		}
		return cell{}, nil
	case raw[0] != 'n':
		text, err = c.fromJSON(raw)
	}
	if errors.Is(err, errNotNumber) && t.debezium {
		err = fmt.Errorf("%w; give the connector decimal.handling.mode=string, since its base64 does not say the scale", err)
	}
	if err != nil {
		return cell{}, fmt.Errorf("column %s is %s, and %s %w: %.60q", c.name, cmp.Or(c.kind, "text"), c.place, err, bytes.Trim(raw, `"`))
	}
	return cell{text, true}, nil
}

var (
	keyEscapes   = strings.NewReplacer("%", "%25", "/", "%2F")
	keyUnescapes = strings.NewReplacer("%25", "%", "%2F", "/")
)

// rowKey joins the cells of the key. It returns nil if one has no value.
func (t *target) rowKey(cells []cell) []byte {
	if t.keyed == 1 {
		return cells[0].text
	}
	size := t.keyed
	for _, c := range cells[:t.keyed] {
		if c.text == nil {
			return nil
		}
		size += len(c.text)
	}
	key := make([]byte, 0, size)
	for _, c := range cells[:t.keyed] {
		if bytes.IndexByte(c.text, '%') >= 0 || bytes.IndexByte(c.text, '/') >= 0 {
			c.text = []byte(keyEscapes.Replace(string(c.text)))
		}
		key = append(append(key, c.text...), '/')
	}
	return key[:len(key)-1]
}

// setKey is the reverse of rowKey. It reports false for a key of other columns.
func (t *target) setKey(cells []cell, key string) bool {
	parts := []string{key}
	if t.keyed > 1 {
		parts = pluck(strings.Split(key, "/"), keyUnescapes.Replace)
	}
	for i := range min(len(parts), t.keyed) {
		cells[i] = cell{[]byte(parts[i]), true}
	}
	return len(parts) == t.keyed
}

func (t *target) keyNames() string {
	return strings.Join(pluck(t.mapped[:t.keyed], func(c mappedColumn) string { return c.name + "=" + c.place }), ", ")
}
