package sink_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/processors/sink/sinktest"
)

// history returns an order's events, one for each payload. A payload may start with its type and a colon.
func history(tenant, order string, payloads ...string) []sink.Event {
	versions := make([]string, len(payloads))
	for i := range versions {
		versions[i] = strconv.Itoa(i + 1)
	}
	events := sinktest.Order(tenant, order, versions...)
	for i, payload := range payloads {
		if !strings.HasPrefix(payload, "{") {
			events[i].Type, payload, _ = strings.Cut(payload, ":")
		}
		events[i].Payload = []byte(payload)
	}
	return events
}

func mapped(db database, columns ...string) sink.Config {
	return sink.Config{URL: db.url, Table: "t", Mapping: sink.Mapping{Columns: columns, Deletes: []string{"gone"}}}
}

func TestADeletedRowStaysDeleted(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, db database) {
		db.exec(t, "CREATE TABLE t (id bigint PRIMARY KEY, state varchar(9) NOT NULL, carrier text, note varchar(9) DEFAULT 'new')")
		s := open(t, mapped(db, "id=o.id", "state=o.state", "carrier=o.carrier"), orders)
		const row = "SELECT state || ' ' || coalesce(carrier, '-') || ' ' || note FROM t"
		e := history("acme", "7", `{"o":{"id":7,"state":"paid"}}`, `{"o":{"carrier":"ups"}}`, `gone:{"o":null}`, `{"o":{"id":7,"state":"again"}}`)
		must(t, s.Write(t.Context(), e[:1]))
		db.exec(t, "UPDATE t SET note = 'mine'")
		must(t, s.Write(t.Context(), e[1:2]))
		must(t, s.Write(t.Context(), e[:1]))
		db.want(t, row, "paid ups mine")
		must(t, s.Write(t.Context(), e[2:3]))
		must(t, s.Write(t.Context(), e[:2]))
		db.want(t, row)
		must(t, s.Write(t.Context(), e))
		db.want(t, row, "again - new")
		db.exec(t, "UPDATE t SET note = 'mine'")
		must(t, s.Write(t.Context(), e))
		db.want(t, row, "again - mine")
	})
}

// However events are batched and repeated, the table is what applying each of them once would make.
func TestBatchesGiveTheRowsOfSingleEvents(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, db database) {
		db.exec(t, "CREATE TABLE t (shop varchar(9), id varchar(9), a bigint, b bigint, c bigint, PRIMARY KEY (id, shop))")
		s := open(t, mapped(db, "shop=@tenant", "id=@order", "a=a", "b=b", "c=c"), orders)
		random := rand.New(rand.NewPCG(3, 4))
		var want []string
		var histories [][]sink.Event
		for n := range 40 {
			var payloads, row []string
			for version := range 8 {
				if random.IntN(6) == 0 {
					payloads, row = append(payloads, "gone:{}"), nil
					continue
				} else if row == nil {
					row = []string{"0", "0", "0"}
				}
				members := []string{`"other":1`}
				for i, name := range []string{"a", "b", "c"} {
					switch random.IntN(4) {
					case 0:
						members, row[i] = append(members, fmt.Sprintf("%q:null", name)), "0"
					case 1:
						members, row[i] = append(members, fmt.Sprintf("%q:%d", name, version+1)), strconv.Itoa(version+1)
					}
				}
				payloads = append(payloads, "{"+strings.Join(members, ",")+"}")
			}
			id := fmt.Sprintf("%02d/%%", n)
			histories = append(histories, history("a/b", id, payloads...))
			if row != nil {
				want = append(want, id+strings.Join(row, ""))
			}
		}
		sent := make([]int, len(histories))
		for round := range 6 {
			var batch []sink.Event
			for n, events := range histories {
				from := random.IntN(sent[n] + 1)
				to := from + random.IntN(len(events)-from+1)
				if round == 5 {
					to = len(events)
				}
				batch, sent[n] = append(batch, events[from:to]...), max(sent[n], to)
			}
			must(t, s.Write(t.Context(), batch))
		}
		db.want(t, "SELECT id || coalesce(a, 0) || coalesce(b, 0) || coalesce(c, 0) FROM t ORDER BY id", want...)
	})
}

func TestNoTwoOrdersGetOneRow(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		key           [3]string
		first, second [2]string
	}{
		"two tenants":      {[3]string{"text", "text", "varchar(9)"}, [2]string{"acme", "7"}, [2]string{"birch", "7"}},
		"one number":       {[3]string{"bigint", "integer", "bigint"}, [2]string{"acme", "7"}, [2]string{"acme", "07"}},
		"case":             {[3]string{"text COLLATE nocase", "text COLLATE nocase", "varchar(9) COLLATE utf8mb4_general_ci"}, [2]string{"acme", "a"}, [2]string{"acme", "A"}},
		"a trailing space": {[3]string{"char(4)", "text COLLATE rtrim", "varchar(9) COLLATE utf8mb4_bin"}, [2]string{"acme", "a"}, [2]string{"acme", "a "}},
	} {
		t.Run(name, func(t *testing.T) {
			onEachEngine(t, func(t *testing.T, db database) {
				if db.postgres && name == "case" {
					db.exec(t, "CREATE COLLATION nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
				}
				db.exec(t, "CREATE TABLE t (id "+db.pick(c.key[0], c.key[1], c.key[2])+" PRIMARY KEY, n bigint)")
				s := open(t, mapped(db, "id=@order", "n=n"), orders)
				first, second := history(c.first[0], c.first[1], `{"n":1}`), history(c.second[0], c.second[1], `{"n":2}`, "gone:{}")
				wantError(t, s.Write(t.Context(), slices.Concat(first, second[:1])), reasons.Rejected)
				must(t, s.Write(t.Context(), first))
				wantError(t, s.Write(t.Context(), second[:1]), reasons.Rejected)
				_ = s.Write(t.Context(), second[1:]) // it may be rejected, or find no row
				db.want(t, "SELECT n FROM t", "1")
			})
		})
	}
}

func TestAnotherUniqueColumnOverwritesNoRow(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, db database) {
		db.exec(t, "CREATE TABLE t (id bigint PRIMARY KEY, mail varchar(9) UNIQUE, n bigint)")
		s := open(t, sink.Config{URL: db.url, Table: "t", Mode: sink.Columns}, orders)
		a := history("", "a", `{"id":9007199254740993,"mail":"x","n":1}`, `{"id":5,"mail":"x","n":3}`)
		b := history("", "b", `{"id":9007199254740992,"mail":"y","n":2}`, `{"id":9007199254740992,"mail":"x","n":4}`)
		must(t, s.Write(t.Context(), slices.Concat(a[:1], b[:1])))
		wantError(t, s.Write(t.Context(), b[1:]), reasons.Rejected)
		wantError(t, s.Write(t.Context(), history("", "c", `{"id":1,"mail":"x","n":5}`)), reasons.Rejected)
		wantError(t, s.Write(t.Context(), a[1:]), reasons.Rejected, "a key cannot change")
		wantError(t, s.Write(t.Context(), history("", "d", `{"n":6}`)), reasons.Rejected, "no value for the key", "id=id")
		db.want(t, "SELECT n FROM t ORDER BY n", "1", "2")
	})
}

// Each value must be stored as shown, and read back as the audit expects it. An engine with no type for a case skips it.
func TestColumnTypes(t *testing.T) {
	t.Parallel()
	const refused = "refused"
	text := [3]string{"text", "text", "text"}
	integer := [3]string{"bigint", "integer", "bigint"}
	money := [3]string{"numeric(10,2)", "decimal(10,2)", "decimal(10,2)"}
	instant := [3]string{"timestamp(3)", "", "datetime(3)"}
	date := [3]string{"date", "date", "date"}
	cases := []struct {
		kinds        [3]string
		value, equal string
	}{
		{text, `"it's \"a\" \\ \ud83d\ude00"`, "x LIKE 'it''s \"a\" _ %'"},
		{text, `""`, "x = ''"},
		{text, `{"a": 1.50}`, `x = '{"a": 1.50}'`},
		{text, `null`, "x IS NULL"},
		{[3]string{"varchar(2)", "", "varchar(2)"}, `"éé"`, "x = 'éé'"},
		{[3]string{"varchar(2)", "", "varchar(2)"}, `"ab "`, refused},
		{[3]string{"char(4)", "", "char(4)"}, `"ab"`, "x = 'ab'"},
		{integer, `"9223372036854775807"`, "x = 9223372036854775807"},
		{integer, `1.2e3`, "x = 1200"},
		{integer, `-0`, "x = 0"},
		{integer, `1.5`, refused},
		{integer, `"12 apples"`, refused},
		{integer, `""`, refused},
		{integer, `[1]`, refused},
		{integer, `1e999999999`, refused},
		{integer, `9223372036854775808`, refused},
		{[3]string{"", "", "bigint unsigned"}, `18446744073709551615`, "x = 18446744073709551615"},
		{money, `19.90`, "x = 19.9"},
		{money, `"-0.005"`, "x = -0.01"},
		{money, `-0.001`, "x = 0"},
		{money, `{"scale":2,"value":"/zg="}`, "x = -2"},
		{money, `{"$numberDecimal":"7.25"}`, "x = 7.25"},
		{money, `"B8Y="`, refused},
		{[3]string{"numeric", "", ""}, `12345678901234567890.1230`, "x::text = '12345678901234567890.1230'"},
		{[3]string{"real", "real", "float"}, `1234.5677`, "x BETWEEN 1234.567 AND 1234.568"},
		{[3]string{"double precision", "double", "double"}, `1e-7`, "x = 1e-7"},
		{[3]string{"boolean", "boolean", "boolean"}, `true`, "x"},
		{[3]string{"boolean", "boolean", "bit(1)"}, `"0"`, "NOT x"},
		{instant, `"2024-05-01T12:00:00.9999+02:00"`, "x = '2024-05-01 10:00:00.999'"},
		{instant, `1714557600.25`, "x = '2024-05-01 10:00:00.25'"},
		{instant, `1714557600250`, "x = '2024-05-01 10:00:00.25'"},
		{instant, `"1714557600250000"`, "x = '2024-05-01 10:00:00.25'"},
		{instant, `-631152000000`, "x = '1950-01-01'"},
		{instant, `50000000000`, refused},
		{instant, `253402300799000`, "x = '9999-12-31 23:59:59'"},
		{instant, `253402300799`, "x = '9999-12-31 23:59:59'"},
		{instant, `"now"`, refused},
		{[3]string{"timestamptz", "datetime", "timestamp NULL"}, `"2024-05-01 10:00:00Z"`, "x IS NOT NULL"},
		{date, `19844`, "x = '2024-05-01'"},
		{date, `"2024-05-01"`, "x = '2024-05-01'"},
		{date, `"20240501"`, "x = '2024-05-01'"},
		{date, `"2024-02-30"`, refused},
		{[3]string{"time", "time", "time"}, `"17:30:00"`, "x = '17:30:00'"},
		{[3]string{"uuid", "uuid", ""}, `"6BA7B810-9DAD-11D1-80B4-00C04FD430C8"`, "x = '6ba7b810-9dad-11d1-80b4-00c04fd430c8'"},
		{[3]string{"json", "json", "longtext"}, `"{\"a\": [1]}"`, "x IS NOT NULL"},
		{[3]string{"bytea", "blob", "blob"}, `"AP8n"`, "length(x) = 3"},
		{[3]string{"bytea", "blob", "blob"}, `""`, "length(x) = 0"},
		{[3]string{"mood", "", "enum('glad','sad')"}, `"sad"`, "x = 'sad'"},
		{[3]string{"mood", "", "enum('glad','sad')"}, `"odd"`, refused},
		{[3]string{"mood", "", "enum('glad','sad')"}, `2`, refused},
		{[3]string{"mood", "", "enum('glad','sad')"}, `"SAD"`, refused},
		{[3]string{"", "", "enum('it''s','É','1')"}, `"it's"`, "x = 'it''s'"},
		{[3]string{"", "", "enum('it''s','É','1')"}, `"É"`, "x = 'É'"},
		{[3]string{"", "", "enum('it''s','É','1')"}, `1`, "x = '1'"},
		{[3]string{"", "", "set('a','b')"}, `"b,a"`, "x = 'a,b'"},
		{[3]string{"", "", "set('a','b')"}, `""`, "x = ''"},
		{[3]string{"", "", "set('a','b')"}, `3`, refused},
		{[3]string{"", "", "year"}, `24`, refused},
		{[3]string{"", "", "year"}, `2024`, "x = 2024"},
		{[3]string{"interval", "", ""}, `3600000000`, refused},
		{[3]string{"code", "", ""}, `"abcd"`, refused},
		{[3]string{"interval", "", ""}, `"PT90M"`, "x = '1.5 hours'"},
		{[3]string{"varchar(9)[]", "", ""}, `["a,\"b", null, 3]`, `x = ARRAY['a,"b', NULL, '3']::varchar[]`},
	}
	onEachEngine(t, func(t *testing.T, db database) {
		if db.postgres {
			db.exec(t, "CREATE TYPE mood AS ENUM ('glad', 'sad'); CREATE DOMAIN code AS varchar(3)")
		}
		definition, events := "id bigint PRIMARY KEY", map[string]*sink.Event{}
		for i, c := range cases {
			if kind := db.pick(c.kinds[0], c.kinds[1], c.kinds[2]); kind != "" {
				definition += fmt.Sprintf(", c%d %s", i, kind)
			}
		}
		db.exec(t, "CREATE TABLE t ("+definition+")")
		config, stream := sink.Config{URL: db.url, Table: "t", Mode: sink.Columns}, orders
		stream.Owner = new(sink.Owner)
		s := open(t, config, stream)
		for i, c := range cases {
			if !strings.Contains(definition, fmt.Sprintf(" c%d ", i)) {
				continue
			}
			t.Run(c.value, func(t *testing.T) {
				e := history("", strconv.Itoa(i), fmt.Sprintf(`{"id":%d,"c%d":%s}`, i, i, c.value))
				err := s.Write(t.Context(), e)
				if c.equal == refused {
					wantError(t, err, reasons.Rejected)
					return
				}
				must(t, err)
				events[e[0].Order] = &e[0]
				db.want(t, fmt.Sprintf("SELECT count(*) FROM (SELECT c%d AS x FROM t WHERE id = %[1]d) one WHERE %s", i, c.equal), "1")
			})
		}

		reader, err := config.ReaderOf(t.Context(), orders, s.(sink.Tracked).Claim().ID)
		must(t, err)
		must(t, reader.Map(t.Context(), sink.Mapping{}))
		defer reader.Close()
		must(t, reader.ReadColumns(t.Context(), func(*sink.Row) error { return nil }, func(key []byte, row []sink.Cell) error {
			e := events[string(key)]
			delete(events, string(key))
			cells, err := reader.Cells(t.Context(), e)
			for i, c := range cells {
				if c.Set && (!bytes.Equal(c.Text, row[i].Text) || (c.Text == nil) != (row[i].Text == nil)) {
					t.Errorf("%s should be read back as %q, and is %q", e.Payload, c.Text, row[i].Text)
				}
			}
			return err
		}))
		if len(events) > 0 {
			t.Errorf("%d rows were not read back", len(events))
		}
	})
}

func TestAColumnHasOneTimeUnit(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, db database) {
		db.exec(t, fmt.Sprintf("CREATE TABLE t (id bigint PRIMARY KEY, a %s, b %[1]s, c %[1]s)", db.pick("timestamp", "datetime", "datetime")))
		s := open(t, sink.Config{URL: db.url, Table: "t", Mapping: sink.Mapping{TimeUnit: "b=ms,c=mixed"}}, orders)
		must(t, s.Write(t.Context(), history("", "1", `{"id":1,"a":1714557600000,"c":1714557600000}`)))
		// As seconds, this would be in 2052.
		wantError(t, s.Write(t.Context(), history("", "2", `{"id":2,"a":2592000000}`)), reasons.Rejected, "--sql-time-unit")
		must(t, s.Write(t.Context(), history("", "2", `{"id":2,"b":2592000000,"c":1714557600}`)))
		db.want(t, "SELECT id FROM t WHERE b = '1970-01-31 00:00:00' AND c = '2024-05-01 10:00:00'", "2")
		_, err := build(t, sink.Config{URL: db.url, Table: "t", Mapping: sink.Mapping{TimeUnit: "d=ms"}}).Open(t.Context(), orders)
		wantError(t, err, reasons.Misconfigured, "not one of its columns")
	})
}

func TestAFormatsRowsAreCopiedByName(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, db database) {
		db.exec(t, `CREATE TABLE t (id bigint PRIMARY KEY, "a.b" text, story text, total decimal(9,2))`)
		db.exec(t, "INSERT INTO t (id) VALUES (2)")
		stream := orders
		stream.Format, stream.Row = "debezium", codecs.Row{Fields: "after.*", Deleted: "before.*", DeleteTypes: []string{"d"}}
		s := open(t, sink.Config{URL: db.url, Table: "t", Mode: sink.Columns}, stream)
		e := history("", "1", `c:{"after":{"id":1,"a.b":"x","story":"long"}}`, `u:{"after":{"id":1,"a.b":null,"story":"__debezium_unavailable_value"}}`,
			`u:{"after":null}`, `u:{"after":{"id":1,"total":"B8Y="}}`)
		must(t, s.Write(t.Context(), e[:1]))
		must(t, s.Write(t.Context(), slices.Concat(e[1:2], history("", "2", `d:{"before":{"id":2},"after":null}`))))
		wantError(t, s.Write(t.Context(), e[2:3]), reasons.Rejected, "none of the row's fields")
		wantError(t, s.Write(t.Context(), e[3:]), reasons.Rejected, "decimal.handling.mode=string")
		for i, mark := range []string{
			`["__debezium_unavailable_value"]`, `["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]`, `"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="`,
			`"{\"__debezium_unavailable_value\":\"__debezium_unavailable_value\"}"`,
			strings.ReplaceAll(fmt.Sprintf("%d", []byte("__debezium_unavailable_value")), " ", ","),
		} {
			must(t, s.Write(t.Context(), history("", "1", slices.Repeat([]string{`u:{"after":{"id":1,"story":` + mark + `}}`}, 5+i)...)[4+i:]))
		}
		wantError(t, s.Write(t.Context(), history("", "9", `c:{"after":{"id":9,"story":"__debezium_unavailable_value"}}`)), reasons.Rejected, "REPLICA IDENTITY")
		db.want(t, `SELECT id || coalesce("a.b", '-') || story FROM t`, "1-long")

		// A field that a document no longer has is gone from its row too.
		for _, e := range history("", "3", `c:{"after":"{\"id\":{\"$numberLong\":\"3\"},\"story\":\"s\"}"}`, `u:{"after":"{\"id\":3,\"total\":1}"}`) {
			must(t, s.Write(t.Context(), []sink.Event{e}))
		}
		db.want(t, "SELECT id FROM t WHERE story IS NULL AND total = 1", "3")

		db.exec(t, "INSERT INTO t (id, story) VALUES (4, 'before')")
		must(t, s.Write(t.Context(), history("", "4", `u:{"after":{"id":4,"total":4}}`)))
		db.want(t, "SELECT story FROM t WHERE total = 4", "before")
	})
}

func TestAMappingThatCannotWorkStopsTheStart(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, db database) {
		refuses := func(complaint string, columns ...string) {
			t.Helper()
			s, err := sink.New(mapped(db, columns...))
			if err != nil {
				wantError(t, err, transient, complaint)
				return
			}
			defer s.Close()
			_, err = s.Open(t.Context(), orders)
			wantError(t, err, reasons.Misconfigured, complaint)
		}
		refuses("there is no table", "id=@order")
		db.exec(t, "CREATE TABLE t (id bigint)")
		refuses("no primary key", "id=@order")
		db.exec(t, "DROP TABLE t")
		db.exec(t, "CREATE TABLE t (id bigint DEFAULT 1 PRIMARY KEY, state text NOT NULL)")
		refuses("its columns are id, state", "id=@order", "status=s")
		refuses("--sql-column state=PLACE", "id=@order")
		refuses("as in id=@order", "state=s")
		refuses("twice", "id=@order", "state=a", "state=b")
		refuses("COLUMN=PLACE", "id")
		refuses("of its own", "id=@order,state=s")
		refuses("use @order", "id=@key.id")
		refuses("@oder", "id=@oder")

		db.exec(t, "DROP TABLE t")
		db.exec(t, "CREATE TABLE t (shop varchar(9), id varchar(9), PRIMARY KEY (shop, id))")
		open(t, mapped(db, "shop=@tenant", "id=@order"), orders)
		_, err := build(t, mapped(db, "shop=shop", "id=@order")).Open(t.Context(), orders)
		wantError(t, err, reasons.Misconfigured, "run: ")
		_, advice, _ := strings.Cut(err.Error(), "run: ")
		db.exec(t, advice)
		open(t, mapped(db, "shop=shop", "id=@order"), orders)
	})
}
