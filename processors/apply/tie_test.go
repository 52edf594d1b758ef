package apply_test

import (
	"slices"
	"testing"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/test/stagetest"
)

// Two pipelines stand for an instance and its zombie: each releases the same records from the same state.
func TestInPlaceAReplayGivesTheSameTies(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 1)
	p.Produce(p.Event("t", "o", 1), p.Event("t", "o", 1), p.Event("t", "o", 1))
	var ties [2][]int64
	for i, suffix := range []string{"a", "b"} {
		config := p.Apply()
		config.Stage.Name, config.ToTopic = p.Config.Name+suffix, p.Output+suffix
		config.InPlace.Source, config.InPlace.Start, config.InPlace.Versions = p.Source, "oldest", "arrival"
		p.Start(config).Drain()
		for _, r := range p.Read(config.ToTopic) {
			var e codecs.Event
			record := formats.FromKafka(r)
			e.Read(&record)
			ties[i] = append(ties[i], e.Tie)
		}
	}
	if !slices.Equal(ties[0], ties[1]) || !slices.IsSorted(ties[0]) || len(slices.Compact(ties[0])) != 3 {
		t.Errorf("the ties are %v", ties)
	}
}
