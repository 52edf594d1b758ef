package audit

import "github.com/orderly/orderly/internal/topology"

// lateStart is where an applier began that was told to start after the beginning of NAME.sequenced.
type lateStart struct {
	offsets map[int32]int64
	// overtaken is true once trimming has passed that point. A record that the topic no longer has may then be
	// from either side of it.
	overtaken bool
}

func (p *pass) readLateStart() error {
	if p.source.InPlace != "" || p.applier.ID == "" {
		return nil
	}
	began, err := p.records.Began(topology.ApplyGroup(p.Pipeline(), p.applier.ID), p.source.Released(p.Pipeline()))
	if began == nil {
		return err
	}
	for _, offset := range began.Offsets {
		if offset > 0 {
			p.late = &lateStart{offsets: began.Offsets}
			p.note("the applier began at --start %s, and was never sent the events before that", began.Start)
			break
		}
	}
	return nil
}

func (l *lateStart) missed(partition int32, offset int64) bool {
	return l != nil && offset < l.offsets[partition]
}

// compare takes the oldest offsets that NAME.sequenced has now.
func (l *lateStart) compare(starts map[int32]int64) {
	for partition, start := range starts {
		l.overtaken = l.overtaken || start > l.offsets[partition]
	}
}
