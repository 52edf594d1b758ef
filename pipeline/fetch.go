package pipeline

import (
	"context"
	"errors"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
)

const (
	// inboxBytes is about how much is fetched ahead of the windows.
	inboxBytes = 2 << 20
	// stallAfter is how long full inboxes may hold up the other lanes' fetching.
	stallAfter = 50 * time.Millisecond
)

// fetch feeds the lanes' inboxes until the session stops admitting.
func (s *session) fetch() error {
	var chunks []kafka.Chunk
	for {
		s.awaitInboxes()
		var err error
		chunks, err = s.reader.Poll(s.admitting, chunks[:0])
		if errors.Is(err, kafka.ErrGone) {
			return s.explainGone(err)
		} else if err != nil {
			return err
		}
		for _, fetched := range chunks {
			s.lanes[fetched.Partition].receive(s.input(fetched.Topic), fetched)
		}
		clear(chunks)
	}
}

// awaitInboxes waits for the lanes to take what they have. Those that do not are paused, which costs
// a refetch, so it is not done for a lane that is merely busy.
func (s *session) awaitInboxes() {
	if s.inboxed.Load() < inboxBytes {
		return
	}
	patience, cancel := context.WithTimeout(s.admitting, stallAfter)
	defer cancel()
	for s.inboxed.Load() >= inboxBytes {
		select {
		case <-s.drained:
		case <-patience.Done():
			for _, l := range s.lanes {
				l.pause()
			}
			return
		}
	}
}

func (l *lane) receive(input int, fetched kafka.Chunk) {
	c := chunk{input: input, records: fetched.Records}
	for _, r := range c.records {
		c.bytes += formats.Size(r.Key, r.Value, r.Headers)
	}
	l.mu.Lock()
	l.inbox, l.stable[input] = append(l.inbox, c), fetched.Stable
	l.inboxBytes += c.bytes
	if !l.paused {
		l.inboxed.Add(int64(c.bytes))
	}
	l.setBehind(true)
	l.mu.Unlock()
	l.nudge()
}

// consumed drops the first n records of the inbox, which end before offset reached.
func (l *lane) consumed(n int, reached int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := &l.inbox[0]
	freed := c.bytes * n / len(c.records)
	more := reached < l.stable[c.input]
	clear(c.records[:n])
	if c.records, c.bytes = c.records[n:], c.bytes-freed; len(c.records) == 0 {
		l.inbox = l.inbox[1:]
	}
	l.setBehind(more || len(l.inbox) > 0)
	if l.inboxBytes -= freed; !l.paused {
		l.inboxed.Add(-int64(freed))
		signal(l.drained)
	} else if l.inboxBytes <= inboxBytes/len(l.lanes)/2 {
		l.paused = false
		l.inboxed.Add(int64(l.inboxBytes))
		l.reader.Resume(l.partitions())
	}
}

func (l *lane) pause() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.paused && l.inboxBytes > inboxBytes/len(l.lanes)/2 {
		l.paused = true
		l.inboxed.Add(-int64(l.inboxBytes))
		l.reader.Pause(l.partitions())
	}
}

// partitions returns the lane's partitions of the graph's inputs. Repairs are few, and never paused.
func (l *lane) partitions() map[string][]int32 {
	partitions := map[string][]int32{}
	for _, in := range l.inputs[:l.repairs()] {
		partitions[in.Topic] = []int32{l.number}
	}
	return partitions
}

func (l *lane) setBehind(behind bool) {
	switch {
	case behind && !l.behind:
		l.lanesBehind.Add(1)
	case !behind && l.behind && l.lanesBehind.Add(-1) == 0:
		signal(l.harvestable)
	}
	l.behind = behind
}
