package sink

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/selectors"
)

// Mapping says how events fill the user's own table, in mode [Columns]. With neither Columns nor Row, each column
// gets the field of its name: in the row of the stream's format, or else at the top of the payload.
type Mapping struct {
	Columns  []string `name:"sql-column" sep:"none" placeholder:"COLUMN=PLACE" help:"Fill a column of --sql-table from a JSON path, @header:NAME, @order, @tenant, @version, @time, @type, @origin or @payload; none leaves it alone. Repeat the flag for more."`
	Row      string   `name:"sql-row" placeholder:"PATH" help:"Fill every other column from the field of its name in this object; . is the whole payload."`
	Deletes  []string `name:"sql-delete" placeholder:"TYPE" help:"Types of event that delete their order's row, or none (default: those of --format)."`
	TimeUnit string   `name:"sql-time-unit" placeholder:"[COLUMN=]UNIT" help:"What a number in a time column counts: s, ms, us, ns, or mixed for a unit per value. Separate several by commas (default: one unit per column, told by the numbers' size)."`
}

func (m Mapping) given() bool {
	return len(m.Columns) > 0 || m.Row != "" || len(m.Deletes) > 0 || m.TimeUnit != ""
}

// Mapped reports whether the sink fills the user's own table.
func (c Config) Mapped() bool { return c.Mode == Columns || c.Mapping.given() }

// attributes are the places that are not in the record. An empty one is NULL, except for the tenant.
var attributes = map[string]func(*Event, Stream) []byte{
	"@tenant":  func(e *Event, _ Stream) []byte { return []byte(e.Tenant) },
	"@order":   func(e *Event, _ Stream) []byte { return []byte(e.Order) },
	"@version": func(e *Event, _ Stream) []byte { return append([]byte(nil), e.Version...) },
	"@type":    func(e *Event, _ Stream) []byte { return append([]byte(nil), e.Type...) },
	"@origin":  func(e *Event, _ Stream) []byte { return []byte(e.Origin) },
	"@time":    func(e *Event, _ Stream) []byte { return e.Time.UTC().AppendFormat(nil, time.RFC3339Nano) },
	"@payload": func(e *Event, s Stream) []byte { return s.body(e) },
}

// places checks the flags, and returns each named column with its place.
func (m Mapping) places() (named [][2]string, err error) {
	if _, err := m.units(); err != nil {
		return nil, err
	}
	if m.Row != "" {
		if err := checkPlace("--sql-row", m.template()); err != nil {
			return nil, err
		}
	}
	for _, flag := range m.Columns {
		name, place, _ := strings.Cut(flag, "=")
		name, place = strings.TrimSpace(name), strings.TrimSpace(place)
		if name == "" || place == "" {
			return nil, fmt.Errorf("--sql-column is %q; write COLUMN=PLACE, as in cents=data.cents", flag)
		}
		if attributes[place] == nil {
			if err := checkPlace("--sql-column "+name, place); err != nil {
				return nil, err
			}
		}
		named = append(named, [2]string{name, place})
	}
	return named, nil
}

// units returns the time unit of each column that has its own, by its name in lower case, and that of the others under "".
func (m Mapping) units() (map[string]string, error) {
	units := map[string]string{}
	for _, item := range strings.FieldsFunc(m.TimeUnit, func(c rune) bool { return c == ',' }) {
		name, unit, named := strings.Cut(strings.TrimSpace(item), "=")
		if !named {
			name, unit = "", name
		}
		if timeUnits[unit] == 0 && unit != mixedUnits {
			return nil, fmt.Errorf("--sql-time-unit has %q; use s, ms, us, ns or mixed, or one for a column, as in born=ms", item)
		}
		units[strings.ToLower(name)] = unit
	}
	return units, nil
}

func checkPlace(flag, selector string) error {
	places := strings.FieldsFunc(strings.ReplaceAll(selector, "@all:", ","), func(c rune) bool { return c == ',' || c == '+' || c == ' ' })
	if slices.ContainsFunc(places, func(place string) bool { return place == "@key" || strings.HasPrefix(place, "@key.") }) {
		return errors.New(flag + ": the source's key does not reach the applier; use @order or @tenant")
	} else if strings.Contains(selector, "=") && !strings.Contains(selector, `\=`) {
		return errors.New(flag + ": give each column a --sql-column of its own")
	}
	_, err := selectors.NewExtractor(selectors.Field{Flag: flag, Selector: selector, Raw: true})
	return err
}

// template returns the selector of a column under Row, with * for its name.
func (m Mapping) template() string {
	return strings.Join(pluck(strings.Split(m.Row, ","), func(path string) string {
		if path == "." {
			return "*"
		}
		return path + ".*"
	}), ",")
}

// row returns where the columns that are not named come from, and which types delete.
func (m Mapping) row(format codecs.Row) codecs.Row {
	row := format
	switch {
	case m.Row != "":
		row.Fields = m.template()
	case slices.ContainsFunc(m.Columns, func(flag string) bool { return !strings.HasSuffix(flag, "="+codecs.None) }):
		row.Fields = ""
	case row.Fields == "":
		row.Fields = "*"
	}
	if len(m.Deletes) > 0 {
		row.DeleteTypes = slices.DeleteFunc(slices.Clone(m.Deletes), func(kind string) bool { return kind == codecs.None })
	}
	return row
}
