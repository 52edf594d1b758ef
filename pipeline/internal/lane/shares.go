package lane

import "github.com/orderly/orderly/internal/kafka"

// maxShareBytes is about how much a lane gathers before it has that combined.
const maxShareBytes = 512 << 10

// Share is what one event adds to an aggregate. A lane gathers the shares behind its watermark, and has the graph
// combine them into records no later than the commit of their events. So no partial sum is ever stored.
type Share struct {
	// Aggregate is an index that the graph gives meaning to.
	Aggregate int
	Key       string
	Value     []byte
	// At is the event time in Unix milliseconds, and Topic and Offset say where the event stands.
	At     int64
	Topic  string
	Offset int64
	// Size is about the bytes of the records that the share would make alone.
	Size int
}

// shares wait for the next commit. The lane's lock guards them.
type shares struct {
	list  []Share
	bytes int
}

// AddShare makes a share an effect of the attempt. It keeps the value.
func (t *Task) AddShare(s Share) { t.timed.shares = append(t.timed.shares, s) }

// gatherShares takes those of a task that the watermark has passed.
func (l *Lane) gatherShares(t *Task) {
	for _, s := range t.timed.shares {
		l.shares.list, l.shares.bytes = append(l.shares.list, s), l.shares.bytes+s.Size
	}
	if l.shares.bytes >= maxShareBytes {
		l.combineShares()
	}
}

func (l *Lane) combineShares() {
	if len(l.shares.list) == 0 {
		return
	}
	var out kafka.Packed
	l.graph.Combine(l.partition, l.shares.list, &out)
	l.committable.Add(&out, 0)
	clear(l.shares.list)
	l.shares = shares{list: l.shares.list[:0]}
}
