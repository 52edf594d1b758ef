// Package lifecycle has the states of a stage instance, and the order in which one of its sessions shuts down.
package lifecycle

import (
	"fmt"
	"slices"
	"sync"
)

// State is what a stage instance is doing.
type State int

// The states, in the order of a normal start.
const (
	Starting State = iota
	WaitingForTopic
	Joining
	Fencing
	CheckingDestination
	Restoring
	Running
	StartingOver
	StandingBy
	Stopped
)

// states has each state's text, which users see, and the states that may follow it. Stopped may follow any.
// A session lasts from Fencing to Running, and can end at any point: by a rebalance, a failure or a handback.
var states = [...]struct {
	text string
	next []State
}{
	Starting:            {"starting", []State{WaitingForTopic, Joining, StandingBy}},
	WaitingForTopic:     {"waiting for topic ", []State{WaitingForTopic, Joining, StandingBy}},
	Joining:             {"joining the group", []State{Fencing, Joining, StartingOver, StandingBy}},
	Fencing:             {"waiting for the transactions of the partitions' last owners", []State{CheckingDestination, Restoring, Joining, StartingOver, StandingBy}},
	CheckingDestination: {"checking the destination", []State{Restoring, Joining, StartingOver, StandingBy}},
	Restoring:           {"restoring state", []State{Running, Joining, StartingOver, StandingBy}},
	Running:             {"running", []State{Joining, StartingOver, StandingBy}},
	StartingOver:        {"starting over: ", []State{Joining, StandingBy}},
	StandingBy:          {"standing by, for a handback", []State{Joining, StandingBy}},
	Stopped:             {"stopped", nil},
}

func (s State) String() string { return states[s].text }

// Allows reports whether next may follow s.
func (s State) Allows(next State) bool {
	return next == Stopped || slices.Contains(states[s].next, next)
}

// Machine is the state of one instance. The zero value is in Starting. It is safe for concurrent use.
type Machine struct {
	mu     sync.Mutex
	state  State
	detail string
}

// Enter changes the state, or refuses to if the table does not allow it. The detail ends the text of
// WaitingForTopic, with the topic, and of StartingOver, with the cause. It is only ever shown.
func (m *Machine) Enter(next State, detail string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.state.Allows(next) {
		return fmt.Errorf("state %q cannot follow %q", next, m.state)
	}
	m.state, m.detail = next, detail
	return nil
}

// Current returns the state, and its text for users.
func (m *Machine) Current() (State, string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state, m.state.String() + m.detail
}
