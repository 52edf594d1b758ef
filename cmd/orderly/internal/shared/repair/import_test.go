package repair_test

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	engine "github.com/orderly/orderly/cmd/orderly/internal/shared/audit"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/cli"
)

func inUTF16(text string) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune("\uFEFF" + text)) {
		encoded = binary.LittleEndian.AppendUint16(encoded, unit)
	}
	return string(encoded)
}

func TestEntriesAreCorrectedInBulk(t *testing.T) {
	bothLayouts(t, func(r rig, inPlace bool) {
		const misnamed = `{"tenant_id":"t", "orderId":"a","version":%d,"note":"é<","id":9007199254740993}`
		r.Produce(r.Raw("t", fmt.Sprintf(misnamed, 1)), r.Raw("t", fmt.Sprintf(misnamed, 2)),
			r.Raw("t", `{"tenant_id":"t","order_id":"b","version":1,oops}`), r.Raw("t", "\xff\xfe"), r.Raw("t", "later"))
		stages := r.start(inPlace, r.Apply())
		exported := r.run(cli.Done, "", "quarantine export", "Exported 5 entries")
		lines := strings.Split(strings.TrimSpace(strings.NewReplacer("orderId", "order_id", ",oops", "").Replace(exported)), "\n")
		lines[3] = strings.Replace(lines[3], `"replay"`, `"discard"`, 1)
		lines[4] = strings.Replace(lines[4], `"replay"`, `"keep"`, 1)
		good := strings.Join(lines, "\n")

		for _, c := range []struct{ file, phrase string }{
			{exported, "line 4: it would be quarantined again"},
			{good + "\n\n{\"id\":", "line 7: unexpected EOF"},
			{good + "\n}", "line 6: invalid character"},
			{"[" + strings.Join(lines, ",\n"), "line 5: unexpected E"},
			{good + "\r\n" + lines[0], "line 6: entry"},
			{good + "\n" + `{"id":"nobody","action":"replay"}`, "line 6: the quarantine of"},
			{strings.Replace(good, `"discard"`, `"drop"`, 1), "line 4: its action"},
			{strings.Replace(good, `"value"`, `"valeu"`, 1), "line 1: json: unknown field"},
			{strings.Replace(good, `"order_id":""`, `"order_id":"a"`, 1), "line 1: its tenant_id, order_id"},
			{strings.Replace(good, "é", "\xe9", 1), "line 1: it is not UTF-8"},
			{strings.Replace(good, "740993", "740992", 1), "line 1: the number 9007199254740993"},
		} {
			r.run(cli.Failed, c.file, "quarantine import -", c.phrase)
		}
		saved := []string{"\uFEFF" + strings.Join(lines, "\r\n") + "\r\n\r\n", inUTF16(good), " [\n" + strings.Join(lines, ",\n") + "\n]\n"}
		for _, file := range saved {
			if out := r.run(cli.Done, file, "quarantine import - --dry-run"); strings.Count(out, "not_sent") != 4 {
				r.T.Errorf("the dry run says %s", out)
			}
		}
		for _, stage := range stages.Stages {
			if sent := r.Read(catalog.RepairTopic(stage.Status().Group)); len(sent) > 0 {
				r.T.Fatalf("%d repairs were sent", len(sent))
			}
		}

		r.run(cli.Done, saved[1], "quarantine import -")
		r.awaitVersions("map[t/a:[1 2] t/b:[1]]")
		const want = `{"tenant_id":"t","order_id":"a","version":1,"note":"é<","id":9007199254740993}`
		if got := r.valuesOf("a")[0]; got != want {
			r.T.Errorf("the output has %s", got)
		}
		if out := r.run(cli.Done, saved[0], "quarantine import -"); strings.Count(out, "already_done") != 4 {
			r.T.Errorf("a second import says %s", out)
		}
		stages.Drain()
		r.audit("", engine.Counts{Records: 5, Delivered: 3, Discarded: 1, Quarantined: 1})
	})
}

func (r rig) valuesOf(order string) (values []string) {
	for _, record := range r.Read(r.Output) {
		if string(record.Key) == order {
			values = append(values, string(record.Value))
		}
	}
	return values
}
