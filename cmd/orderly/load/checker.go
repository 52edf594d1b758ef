package load

import (
	"bytes"
	"fmt"
	"sync"
)

// Checker proves that an output holds each distinct event of a workload once,
// byte for byte, and each order's events in sequence. It takes four bytes per
// order and is safe for concurrent use.
type Checker struct {
	spec Spec

	mu    sync.Mutex
	last  []uint32 // by order number
	seen  int64
	want  []byte
	fault error
}

// NewChecker returns a checker for the output of spec.
func NewChecker(spec Spec) *Checker {
	return &Checker{spec: spec.filled(), last: make([]uint32, spec.Orders())}
}

// See takes the next output record, whose key must be its order id.
func (c *Checker) See(key, value []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seen++
	if c.fault == nil {
		c.fault = c.check(key, value)
	}
}

func (c *Checker) check(key, value []byte) error {
	order, ok := c.spec.orderNumber(key)
	if !ok {
		return fmt.Errorf("key %q is not an order of this workload", key)
	}
	e := ref{order, numberAfter(value, versionField), numberAfter(value, sentField)}
	if e.version < 1 || e.version > c.spec.length(order) {
		return fmt.Errorf("order %s has no such event: %.300q", key, value)
	}
	c.want = c.spec.appendPayload(c.want[:0], e)
	if !bytes.Equal(value, c.want) {
		return fmt.Errorf("order %s: version %d was altered: got %.300q, want %.300q", key, e.version, value, c.want)
	}
	switch last := int64(c.last[order]); {
	case e.version <= last:
		return fmt.Errorf("order %s: version %d was repeated", key, e.version)
	case e.version > last+1:
		return fmt.Errorf("order %s: version %d came before version %d", key, e.version, last+1)
	}
	c.last[order]++
	return nil
}

// Seen returns how many records See has taken. The output is due to be complete
// when this reaches the spec's Events.
func (c *Checker) Seen() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.seen
}

// Err returns the first fault seen, or else names an event that is still
// missing. It returns nil only for an exact and complete output.
func (c *Checker) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fault != nil {
		return c.fault
	}
	for order, last := range c.last {
		if int64(last) < c.spec.length(int64(order)) {
			return fmt.Errorf("%d of %d events are missing, among them version %d of order %s",
				c.spec.Events-c.seen, c.spec.Events, last+1, c.spec.OrderID(int64(order)))
		}
	}
	return nil
}
