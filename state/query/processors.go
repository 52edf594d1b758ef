package query

import (
	"time"

	"github.com/orderly/orderly/internal/formats"
)

// Processed is [Applied] for a user's processor: its handler has run, and what it did is committed.
const Processed Delivery = "processed"

// Processing is what a user's processor has of an order.
type Processing struct {
	// State says what it has made of the order's last released version.
	State Delivery `json:"state"`
	// Row is the order's row in its table, if there is one.
	Row *Text `json:"row,omitempty"`
	// Timers are the order's pending ones. The order does not wait for them.
	Timers []Timer `json:"timers,omitempty"`
}

// Timer is a processor's pending timer.
type Timer struct {
	Name Text      `json:"name"`
	At   time.Time `json:"at"`
}

// processing reads a processor's row and timers of an order.
func (r *reader) processing(o *stored, state Delivery) (Processing, error) {
	result := Processing{State: state}
	if r.table == nil {
		return result, nil
	}
	row, err := r.table.get(o.partition, o.key)
	if err != nil {
		return result, err
	}
	if row != nil {
		result.Row = new(Text(row))
	}
	listed, err := r.table.get(o.partition, formats.AppendTimersKey(nil, o.key))
	if err != nil {
		return result, err
	}
	timers, err := formats.DecodeTimers(listed)
	for _, timer := range timers {
		result.Timers = append(result.Timers, Timer{Text(timer.Name), timeOf(timer.At)})
	}
	return result, err
}
