package topology

import (
	"testing"

	"github.com/orderly/orderly/internal/formats"
)

func TestNotesAreReadByValueAndOldOnesByTheirWords(t *testing.T) {
	for _, c := range []struct {
		message string
		value   []byte
		skipped *Skipped
		ignored bool
	}{
		{"in any words", Skipped{3, 5}.Encode(), &Skipped{3, 5}, false},
		{"in any words", Skipped{0, 0}.Encode(), &Skipped{0, 0}, false},
		{"in any words", []byte(formats.IgnoredValue), nil, true},
		{"skipped versions 3 to 5", Lowered{From: "9", To: "1"}.Encode(), nil, false},
		{"ignored: by a user's own handler", []byte("its own value"), nil, false},
		{"skipped versions 3 to 5 by an operator", nil, &Skipped{3, 5}, false},
		{"ignored: this stage takes no commands", nil, nil, true},
	} {
		note := formats.Quarantined{ID: "n", Repair: formats.Command, Message: c.message, Record: formats.Record{Value: c.value}}
		read, err := new(formats.QuarantineReader).Read(&note.Encode(1 << 20)[0])
		if err != nil {
			t.Fatal(err)
		}
		if skipped, ok := ReadSkipped(read); ok != (c.skipped != nil) || ok && skipped != *c.skipped || read.Ignored() != c.ignored {
			t.Errorf("%q with %q reads as skipped %v %v, ignored %v", c.message, c.value, ok, skipped, read.Ignored())
		}
	}
}
