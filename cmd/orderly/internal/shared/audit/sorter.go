package audit

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sync/errgroup"
)

const (
	factBytes = int64(unsafe.Sizeof(fact{}))
	runFacts  = 1 << 18
)

// sorter sorts any number of facts in fixed memory: in runs, which it merges from one file.
type sorter struct {
	dir string
	// lead is the first sort key, and rest decides between facts that share it.
	lead  func(*fact) uint64
	rest  func(a, b *fact) int
	limit int

	facts []fact
	// err is the first failure to write. It ends the reading that feeds the sorter.
	err error

	// spilling sorts and writes one run while the next is gathered, and has the rest meanwhile.
	spilling errgroup.Group
	spare    []fact
	keys     []sortKey
	file     *os.File
	written  int64
	runs     []run
}

type sortKey struct {
	lead uint64
	fact int
}

// run is sorted facts: some in memory, and then those of the file from next up to end.
type run struct {
	lead         uint64
	facts, space []fact
	next, end    int64
}

func newSorter(dir string, lead func(*fact) uint64, rest func(a, b *fact) int) *sorter {
	return &sorter{dir: dir, lead: lead, rest: rest, limit: runFacts}
}

func bytesOf(facts []fact) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(facts))), int64(len(facts))*factBytes)
}

func (s *sorter) add(f fact) {
	s.facts = append(s.facts, f)
	if len(s.facts) == s.limit {
		s.spill()
	}
}

func (s *sorter) spill() {
	s.await()
	s.facts, s.spare = s.spare[:0], s.facts
	if s.err == nil {
		s.spilling.Go(func() error { return s.write(s.spare) })
	}
}

func (s *sorter) await() {
	if err := s.spilling.Wait(); err != nil {
		s.err = fmt.Errorf("sort on disk (--temp-dir sets where): %w", err)
	}
}

func (s *sorter) write(facts []fact) (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp(s.dir, "facts"); err != nil {
			return err
		}
	}
	s.keys = s.keys[:0]
	for i := range facts {
		s.keys = append(s.keys, sortKey{s.lead(&facts[i]), i})
	}
	slices.SortFunc(s.keys, func(a, b sortKey) int {
		if a.lead != b.lead {
			return cmp.Compare(a.lead, b.lead)
		}
		return s.rest(&facts[a.fact], &facts[b.fact])
	})
	out := bufio.NewWriterSize(s.file, 1<<18)
	for _, key := range s.keys {
		_, _ = out.Write(bytesOf(facts[key.fact:][:1])) // Flush reports it
	}
	s.runs = append(s.runs, run{next: s.written, end: s.written + int64(len(facts))})
	s.written += int64(len(facts))
	return out.Flush()
}

// each visits all facts in order, once. A fact is valid only during its visit.
func (s *sorter) each(ctx context.Context, visit func(*fact)) error {
	if len(s.facts) > 0 {
		s.spill()
	}
	s.await()
	if s.err != nil {
		return s.err
	}
	s.facts, s.spare, s.keys = nil, nil, nil
	heap := make([]*run, len(s.runs))
	for i := range s.runs {
		r := &s.runs[i]
		r.space = make([]fact, min(max(int64(s.limit/len(s.runs)), 1), r.end-r.next))
		if err := s.refill(ctx, r); err != nil {
			return err
		}
		heap[i], r.lead = r, s.lead(&r.facts[0])
	}
	for i := len(heap) / 2; i >= 0; i-- {
		s.siftDown(heap, i)
	}
	for len(heap) > 0 {
		r := heap[0]
		visit(&r.facts[0])
		r.facts = r.facts[1:]
		if len(r.facts) == 0 {
			if err := s.refill(ctx, r); err != nil {
				return err
			}
		}
		if len(r.facts) == 0 {
			heap[0], heap = heap[len(heap)-1], heap[:len(heap)-1]
		} else {
			r.lead = s.lead(&r.facts[0])
		}
		s.siftDown(heap, 0)
	}
	return nil
}

func (s *sorter) refill(ctx context.Context, r *run) error {
	r.facts = r.space[:min(int64(len(r.space)), r.end-r.next)]
	_, err := s.file.ReadAt(bytesOf(r.facts), r.next*factBytes)
	r.next += int64(len(r.facts))
	return errors.Join(err, ctx.Err())
}

func (s *sorter) before(a, b *run) bool {
	return a.lead < b.lead || a.lead == b.lead && s.rest(&a.facts[0], &b.facts[0]) < 0
}

func (s *sorter) siftDown(heap []*run, i int) {
	for child := 2*i + 1; child < len(heap); i, child = child, 2*child+1 {
		if child+1 < len(heap) && s.before(heap[child+1], heap[child]) {
			child++
		}
		if !s.before(heap[child], heap[i]) {
			return
		}
		heap[i], heap[child] = heap[child], heap[i]
	}
}

func (s *sorter) close() {
	s.await()
	if s.file != nil {
		_ = s.file.Close() // it is about to be removed
	}
}
