package query

import (
	"context"
	"encoding/binary"
	"maps"
	"sync"
	"time"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/kafka"
)

// backlogStep is how many offsets are indexed at a time, so that a long backlog does not hold up a refresh.
const backlogStep = 100_000

// backlogs indexes the input that readers have not committed, where an answer depends on which orders it has.
type backlogs struct {
	cluster *kafka.Cluster
	index   *waitIndex

	mu    sync.Mutex
	spans map[lane]kafka.Span // what is indexed
}

// lane is one partition of a reader's input.
type lane struct {
	group     string
	partition int32
}

func (l lane) names() []byte {
	return binary.BigEndian.AppendUint32(stageNames(unfinished, l.group), uint32(l.partition))
}

func (l lane) name(offset int64) []byte {
	return binary.BigEndian.AppendUint64(l.names(), uint64(offset))
}

// indexed returns the offsets that the index has at least, unless they have been committed since.
func (b *backlogs) indexed() map[lane]kafka.Span {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.spans)
}

// forget removes the backlog of a reader that is gone.
func (b *backlogs) forget(group string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.spans, func(l lane, _ kafka.Span) bool { return l.group == group })
	return b.index.names(stageNames(unfinished, group), nil, nil, b.index.drop)
}

// release forgets what a reader has committed since it was indexed.
func (b *backlogs) release(r *reader) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for p, committed := range r.progress.Committed {
		l := lane{r.group, p}
		span, indexed := b.spans[l]
		if !indexed || committed == span.From {
			continue
		}
		kept := kafka.Span{From: committed, To: max(committed, span.To)}
		gone := kafka.Span{From: span.From, To: min(committed, span.To)}
		if committed < span.From { // the reader has been moved back
			kept.To, gone = committed, span
		}
		b.spans[l] = kept
		if gone.From == gone.To {
			continue
		}
		if err := b.index.names(l.names(), l.name(gone.From), l.name(gone.To), b.index.drop); err != nil {
			return err
		}
	}
	return nil
}

// extend indexes a reader's input up to the given ends.
func (b *backlogs) extend(ctx context.Context, identify identifier, r *reader, ends map[int32]int64) error {
	for more := true; more; {
		var err error
		if more, err = b.step(ctx, identify, r, ends); err != nil {
			return err
		}
	}
	return nil
}

// step is a part of extend. It reports whether more is left.
func (b *backlogs) step(ctx context.Context, identify identifier, r *reader, ends map[int32]int64) (more bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	unread := map[int32]kafka.Span{}
	for p, end := range ends {
		l := lane{r.group, p}
		committed, started := r.progress.Committed[p]
		span, indexed := b.spans[l]
		if !indexed && started {
			span = kafka.Span{From: committed, To: committed}
			b.spans[l] = span
		}
		if started && span.To < end {
			unread[p] = kafka.Span{From: span.To, To: min(end, span.To+int64(backlogStep/len(ends))+1)}
			more = more || unread[p].To < end
		}
	}
	if len(unread) == 0 {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	oldest, err := b.cluster.Starts(ctx, r.input)
	if err != nil {
		return false, err
	}
	for p, span := range unread {
		unread[p] = span.Since(oldest[r.input][p])
	}
	err = b.cluster.Read(ctx, r.input, unread, func(record *codecs.Record) error {
		order, _, err := identify.order(record)
		if order == nil {
			return err
		}
		return b.index.put(lane{r.group, record.Partition}.name(record.Offset), order, waitEntry{
			kind: unfinished, stage: r.group, partition: record.Partition, offset: record.Offset, since: record.Timestamp.UnixMilli(),
		})
	})
	if err != nil {
		return false, err
	}
	for p, read := range unread {
		l := lane{r.group, p}
		b.spans[l] = kafka.Span{From: b.spans[l].From, To: read.To}
	}
	return more, b.index.rest()
}

// readBacklogs indexes the events that wait behind each failure that a reader has published.
func (db *DB) readBacklogs(ctx context.Context, s *snapshot, follow bool) error {
	for _, r := range s.readers {
		if err := db.backlogs.release(r); err != nil {
			return err
		}
		// One lookup finds a released event faster by its timestamp.
		if len(r.progress.Failures) == 0 || db.only != nil && s.source.InPlace == "" && r.id != "" {
			continue
		}
		stable, err := db.cluster.StableEnds(ctx, r.input)
		if err != nil {
			return err
		}
		ends := map[int32]int64{}
		for p := range r.progress.Failures {
			ends[p] = stable[r.input][p]
		}
		if follow {
			_, err = db.backlogs.step(ctx, s.identify, r, ends)
		} else {
			err = db.backlogs.extend(ctx, s.identify, r, ends)
		}
		if err != nil {
			return err
		}
	}
	if s.source.InPlace != "" {
		if err := db.readUnread(ctx, s, follow); err != nil {
			return err
		}
	}
	s.indexed = db.backlogs.indexed()
	return nil
}

// withBacklogs returns the snapshot with all that its appliers have not committed in the index, so that a scan can tell
// delivered orders from the rest. If Kafka is away, some orders' status stays unknown.
func (db *DB) withBacklogs(ctx context.Context, s *snapshot) *snapshot {
	ends := s.released
	if s.unread != nil {
		ends = s.unread.readable
	}
	for _, a := range s.appliers {
		if db.problem.Load() != nil {
			break
		}
		if err := db.backlogs.extend(ctx, s.identify, a, ends); err != nil {
			db.config.Logger.Warn("cannot read what an applier has left to deliver", "group", a.group, "error", err)
			break
		}
	}
	completed := *s
	completed.indexed = db.backlogs.indexed()
	return &completed
}
