package lane

import (
	"github.com/orderly/orderly/internal/erasure"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/panics"
)

// CountErased counts the records that were dropped because their order or tenant is erased.
const CountErased = "erased"

func (in *Input) erased(set *erasure.Set, r *formats.Record) bool {
	if set == nil || in.Owner == nil {
		return set.Record(r)
	}
	order, tenant := in.Owner(r)
	return set.Source(r, tenant, order)
}

// Erased reports whether a record of one of the graph's inputs is erased. It returns an error only for a [panics.Retry].
func (g *Graph) Erased(set *erasure.Set, r *formats.Record) (erased bool, retry error) {
	input := g.Input(r.Topic)
	if input < 0 {
		return set.Record(r), nil
	}
	return g.Inputs[input].tryErased(set, r)
}

// tryErased takes a record whose Owner panics for nobody's, which leaves it to its handler.
func (in *Input) tryErased(set *erasure.Set, r *formats.Record) (erased bool, retry error) {
	defer func() {
		if again, ok := recover().(panics.Retry); ok {
			retry = again.Err
		}
	}()
	return in.erased(set, r), nil
}

// dropIfErased makes the task of an erased record an idle one, before a gate or a queue can store the record.
func (l *Lane) dropIfErased(t *Task) {
	if t.isRepair() {
		return
	}
	in, set := &l.graph.Inputs[t.source.input], l.set.config.Erased
	erased, err := in.tryErased(set, &t.Record)
	if err != nil {
		l.await(t, func() (err error) {
			erased, err = in.tryErased(set, &t.Record)
			return err
		})
	}
	if erased {
		t.source.kind = idleTask
		t.Count(CountErased)
	}
}

// repairIfErased carries out a repair of an erased record. It leaves no note, which would name the order, and only lets
// the other orders go on that the record has parked.
func (t *Task) repairIfErased(r *formats.Repair) (erased bool, err error) {
	set := t.lane.set.config.Erased
	erased = set.Key(r.Row) || r.Action == formats.Discard && string(r.Record.Value) == formats.ErasedValue
	if set != nil && !erased && r.Action == formats.Replay {
		erased, err = t.lane.graph.Erased(set, &r.Record)
	}
	if erased && t.Queue(formats.Blocked).Head.ParkedBy == r.ID {
		t.unpark(t.Queue(formats.Blocked))
	}
	return erased, err
}

// Touch writes to the lane's partition of the table and of some other outputs, and changes nothing there.
func (l *Lane) Touch(outputs []int) {
	key := []byte(formats.ErasedKey)
	l.Visit(&Visit{Committed: func() {}, Handle: func(t *Task) error {
		t.Effects.Put(key, formats.EncodeErased(l.set.config.Erased.Len()))
		for _, output := range outputs {
			t.SendInLane(output, key, nil, nil)
		}
		return nil
	}}, []byte(looseKey))
}
