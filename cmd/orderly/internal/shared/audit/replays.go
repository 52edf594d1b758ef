package audit

import (
	"math"

	"github.com/orderly/orderly/codecs"
)

// replayOf returns the number of the replay that wrote a record of the output topic, or zero.
func (p *pass) replayOf(r *codecs.Record) uint16 {
	id := codecs.Redelivery(r)
	if id == nil {
		return 0
	}
	if p.replays == nil {
		p.replays = map[string]uint16{}
	}
	if p.replays[string(id)] == 0 && len(p.replays) < math.MaxUint16 {
		p.replays[string(id)] = uint16(len(p.replays) + 1)
	}
	p.replayed++
	return p.replays[string(id)]
}

// joinReplayed checks a copy that a replay wrote. It is no repeat, unless that replay wrote it twice.
func (p *pass) joinReplayed(t *trail, f *fact) {
	first, copied := &t.copy, t.copy.kind == inOutput
	expired := !copied && p.outputCut && !p.latest && (t.inSource || p.aged(f.origin))
	if expired {
		first = &t.record
	}
	switch {
	case t.again.kind == inOutput && t.again.replay == f.replay:
		p.emit(*f, repeated)
	case (copied || expired) && (f.stored != first.stored || f.order != first.order || f.version != first.version):
		p.emit(*f, altered)
	case p.latest, !copied && !expired:
		t.copy = *f // compaction keeps this one, or nothing else stands for the event
	}
	t.again = *f
}
