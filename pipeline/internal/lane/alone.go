package lane

import (
	"fmt"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/pipeline/internal/effects"
)

// RunAlone runs one record of an input at once, outside the window and with no retry, for tests of handlers.
// If it succeeds, its writes are in the table and its effects are returned.
func (l *Lane) RunAlone(r formats.Record) (*effects.Buffer, error) {
	input := l.graph.Input(r.Topic)
	if input < 0 {
		return nil, fmt.Errorf("topic %s is not an input of graph %s", r.Topic, l.graph.Group)
	}
	t := l.newTask(inputTask)
	outcome := make(chan error, 1)
	t.Record, t.source.input, t.source.outcome = r, input, outcome
	t.findKey()
	err := t.start()
	if t.attempt.deferral != nil {
		t.attempt.deferral.report(t, err)
		err = <-outcome
	}
	if err == nil && len(t.Effects.Deliveries) > 0 {
		err = l.graph.Deliver(l.set.config.Shutdown.Handlers, t.Effects.Deliveries)
	}
	if err != nil {
		return nil, err
	}
	t.seal()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.publish(t)
	l.gatherShares(t)
	l.combineShares()
	return &t.Effects, nil
}
