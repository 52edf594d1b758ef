package catalog_test

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/test/testenv"
)

func TestAResetFromBeforeTopicsHadIDsStillVoidsItsEntries(t *testing.T) {
	t.Parallel()
	c := testenv.Kafka(t)
	name := c.Name("p")
	s, ctx, group := newStream(t, c.Conn, name), t.Context(), name+".stage"
	c.CreateTopic(catalog.QuarantineTopic(name), 1, nil)
	entry := formats.Quarantined{ID: "e", Stage: group, Reason: "bad"}
	entry.Record.Topic = s.topic.Name
	c.Produce(&kgo.Record{Topic: catalog.QuarantineTopic(name), Headers: entry.Encode(1 << 20)[0].Headers})
	s.check(s.records.VoidQuarantine(ctx, group))

	for id, wantVoid := range map[string]bool{strings.Repeat("0", 32): true, strings.Repeat("1", 32): false} {
		_, err := kafka.Update(ctx, s.records.Settings, "reset/"+group, func(mark *map[string]any) (*map[string]any, error) {
			(*mark)["topic_id"] = id
			return mark, nil
		})
		s.check(err)
		void := true
		s.check(s.records.ReadQuarantine(ctx, func(*formats.Quarantined) error {
			void = false
			return nil
		}))
		if void != wantVoid {
			t.Errorf("with topic id %s in the mark, void is %v", id, void)
		}
	}
}
