package apply_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/test/stagetest"
)

func TestInPlaceAHeldEventThatDoesNotFitIsBlamedItself(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	p.CreateTopic(p.Output, 1, map[string]string{"max.message.bytes": "40000"})
	large := p.Raw("t", fmt.Sprintf(`{"tenant_id":"t","order_id":"a","version":3,"note":%q}`, strings.Repeat("x", 40000)))
	p.Produce(p.Event("t", "a", 2), large, p.Event("t", "a", 1))
	p.Start(inPlaceAs(p, "", "oldest")).Drain()
	expectOutput(p, "[1 2]")
	entries := p.Quarantine()
	if len(entries) != 1 || entries[0].Reason != pipeline.ReasonTooLarge || len(entries[0].Record.Value) != len(large.Value) {
		t.Errorf("the quarantine has %.200v", entries)
	}
}
