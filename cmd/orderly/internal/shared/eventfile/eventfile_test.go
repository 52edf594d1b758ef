package eventfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var forms = []struct{ name, records, text, want string }{
	{"empty", "", "", ""},
	{"lines", "", "{\"a\": 1}\r\n\r\n  {\"a\":2}", `1:{"a": 1} 3:{"a":2}`},
	{"CR alone", "", "{}\r\r{}\r", `1:{} 3:{}`},
	{"a bad line stays an event", "", "{\"a\n{}\n", `1:{"a 2:{}`},
	{"joined files", "", "\uFEFF{}\n\uFEFF{}\n", `1:{} 2:{}`},
	{"UTF-16", "", "\xfe\xff\x00{\x00}\x00\n\x00{\x00}", `1:{} 2:{}`},
	{"array", "", "\n[{\"a\": 9007199254740993},\n\n {\n\"a\": \"\\u00e9<\"}]", `2:{"a":9007199254740993} 4:{"a":"\u00e9<"}`},
	{"indented objects", "", "{\n \"a\": 1\n}\n{\n \"a\": 2\n}\n", `1:{"a":1} 4:{"a":2}`},
	{"records", "a.b", "{\"b\":[0],\"a\":{\"x\":{\"b\":1},\n\"b\":[1,\n2]},\"z\":[[]]}", `2:1 3:2`},
	{"every kind of value", "", `[null, true, -1.50e3, " a\" b ", [ ], { "@this" : { } }]`, `1:null 1:true 1:-1.50e3 1:" a\" b " 1:[] 1:{"@this":{}}`},
	{"a bad element", "", "[{},\n{},\n{a}]", "error: standard input: from line 2 on, this is not JSON: unexpected byte 97 'a' at 10"},
	{"no such records", "a", `{"b":[]}`, `error: standard input: there is no array at --records "a"`},
	{"a repeated key", "a.b", `{"a":{"b":[1]},"a":{"b":[2]}}`, `error: standard input: a repeated key gives 2 arrays at --records "a.b"; join them into one`},
	{"cut-off array", "", "[{},\n{", "error: standard input: from line 1 on, this is not JSON: unexpected EOF"},
	{"two arrays", "", "[1]\n[2]", "error: standard input: line 2: more follows the JSON value that has the events; give one array, or one event per line"},
}

func TestForms(t *testing.T) {
	for _, c := range forms {
		events, err := Options{c.records}.Read(t.Context(), "-", strings.NewReader(c.text), func(string) {})
		var got []string
		for _, e := range events {
			got = append(got, fmt.Sprintf("%d:%s", e.Line, e.Value))
		}
		if err != nil {
			got = []string{"error:", err.Error()}
		}
		if got := strings.Join(got, " "); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestLimits(t *testing.T) {
	path := filepath.Join(t.TempDir(), "sparse")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(path, MaxFile+1); err != nil {
		t.Fatal(err)
	}
	if _, err := (Options{}).Read(t.Context(), path, nil, nil); err == nil || !strings.Contains(err.Error(), "over 1 GiB") {
		t.Errorf("a large file gives %v", err)
	}
	long := append([]byte("{}\n"), bytes.Repeat([]byte{'x'}, MaxEvent+1)...)
	if _, err := (Options{}).Parse(long); err == nil || !strings.Contains(err.Error(), "line 2") {
		t.Errorf("a large event gives %v", err)
	}
	if events, err := (Options{}).Parse(long[:len(long)-1]); err != nil || len(events) != 2 {
		t.Errorf("an event at the limit gives %v", err)
	}
	if _, err := (Options{}).Parse(bytes.Repeat([]byte{'['}, 1<<20)); err == nil || !strings.Contains(err.Error(), "depth") {
		t.Errorf("deep nesting gives %v", err)
	}
}

// FuzzParse checks that each event fits one line of output, and names a line that the file has, in order.
func FuzzParse(f *testing.F) {
	for _, c := range forms {
		f.Add(c.records, []byte(c.text))
	}
	f.Fuzz(func(t *testing.T, records string, data []byte) {
		events, err := Options{records}.Parse(data)
		if err != nil {
			return
		}
		line, lines := 1, bytes.Count(data, []byte{'\n'})+bytes.Count(data, []byte{'\r'})+1
		for _, e := range events {
			if e.Line < line || e.Line > lines || e.Dumped == nil && (len(e.Value) == 0 || bytes.ContainsRune(e.Value, '\n')) {
				t.Fatalf("event %q is on line %d of %d, after line %d", e.Value, e.Line, lines, line)
			}
			line = e.Line
		}
	})
}

// FuzzArrays compares with the standard library.
func FuzzArrays(f *testing.F) {
	for _, c := range forms {
		f.Add([]byte(c.text))
	}
	f.Fuzz(func(t *testing.T, elements []byte) {
		data := fmt.Appendf(nil, "[%s]\n", bytes.Trim(elements, "[]\n"))
		var want []json.RawMessage
		errWant := json.Unmarshal(data, &want)
		got, err := Options{}.Parse(data)
		if (err == nil) != (errWant == nil) || len(got) != len(want) {
			t.Fatalf("%d events and %v, want %d and %v", len(got), err, len(want), errWant)
		}
		for i, e := range got {
			var compact bytes.Buffer
			if err := json.Compact(&compact, want[i]); err != nil || !bytes.Equal(e.Value, compact.Bytes()) {
				t.Fatalf("got %q, want %q (%v)", e.Value, &compact, err)
			}
		}
	})
}

func TestDumpsKeepKeysHeadersAndTombstones(t *testing.T) {
	const kcat = `{"topic":"t","partition":0,"offset":1,`
	for text, want := range map[string]string{
		kcat + `"headers":["a","1","a",null],"key":"k","payload":"\u0000` + "\xff" + `"}`: `"k" [{"a" "1"} {"a" ""}] "\x00\xff"`,
		kcat + `"headers":{"a":"1"},"key":null,"payload":{"n":1}}`:                        `"" [{"a" "1"}] "{\"n\":1}"`,
		kcat + `"key":"k","payload":null}`:                                                `"k" [] tombstone`,
		kcat + `"payload":"{}","order_id":1}`:                                             "no dump",
		"{\"a\":\t{}}":                                                                    "no dump",
		"k\t{}\nPartition:0\ta:1,b:2:3\t{\"id\":1}\tnull\n":                               `"{\"id\":1}" [{"a" "1"} {"b" "2:3"}] tombstone`,
		kcat + `"payload":"{}"}` + "\n" + kcat:                                            "line 2: the file began as a dump",
	} {
		var got string
		events, err := Options{}.Parse([]byte(text))
		if err != nil {
			got = err.Error()
		} else if last := events[len(events)-1]; last.Dumped == nil {
			got = "no dump"
		} else if last.Value == nil {
			got = fmt.Sprintf("%q %q tombstone", last.Dumped.Key, last.Dumped.Headers)
		} else {
			got = fmt.Sprintf("%q %q %q", last.Dumped.Key, last.Dumped.Headers, last.Value)
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestALongFileShowsProgress(t *testing.T) {
	path := filepath.Join(t.TempDir(), "events")
	if err := os.WriteFile(path, append([]byte("{}"), bytes.Repeat([]byte{' '}, 9<<20)...), 0o600); err != nil {
		t.Fatal(err)
	}
	var last string
	_, err := Options{}.Read(t.Context(), path, nil, func(text string) { last = cmp.Or(text, last) })
	if err != nil || last != "reading: 8.0 MiB of 9.0 MiB" {
		t.Errorf("%q, %v", last, err)
	}
}
