// Package receipts records which offsets a share group's workers are done with. The broker cannot say: it passes
// a record that ran out of deliveries just as it passes one that was acknowledged.
//
// The record is a set that only grows, so any number of processes can write, read and shorten it with no lock.
// A receipt that goes missing repeats a job, and never loses one.
package receipts

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
)

const (
	format = 1
	// maxSpans keeps a record well under a topic's default size limit.
	maxSpans = 4096
	// slack is how many records beyond twice its summary the topic may have before it is shortened.
	slack = 64
)

// Page is one partition's receipts.
type Page struct {
	Topic string `json:"topic"`
	// Life changes when the topic's offsets come to mean other work.
	Life      string `json:"life"`
	Partition int32  `json:"partition"`
}

type receipt struct {
	Format int `json:"format"`
	Page
	Spans []Span `json:"spans"`
	// Vitals is set on a record that has no page. A reader that does not know it finds no spans there.
	Vitals *Vitals `json:"vitals,omitempty"`
}

// Log is the receipts on a topic with one partition. It can be used concurrently.
type Log struct {
	cluster *kafka.Cluster
	topic   string
	// Due is signalled when there is something to flush.
	Due chan struct{}

	// flushing is held until Kafka answers, so that a flush also waits for the one before.
	flushing sync.Mutex

	mu sync.Mutex
	// lastErrors has the offset of the last report with an error, for each value of [Vitals.Erasures].
	lastErrors    map[int]int64
	noted, stored map[Page]Set
	vitals        map[string]Vitals // by worker
	// stored has all that was written before next. start is the topic's oldest offset.
	start, next int64
}

// New returns a log that has yet to be read.
func New(cluster *kafka.Cluster, topic string) *Log {
	return &Log{cluster: cluster, topic: topic, Due: make(chan struct{}, 1), noted: map[Page]Set{}, stored: map[Page]Set{}, vitals: map[string]Vitals{}, lastErrors: map[int]int64{}}
}

// Note adds to the next flush.
func (l *Log) Note(page Page, spans ...Span) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.noted[page] = l.noted[page].With(spans...)
	select {
	case l.Due <- struct{}{}:
	default:
	}
}

// Flush returns nil once Kafka has all that was noted. After an error it can be called again.
func (l *Log) Flush(ctx context.Context) error {
	l.flushing.Lock()
	defer l.flushing.Unlock()
	l.mu.Lock()
	taken := l.noted
	l.noted = map[Page]Set{}
	l.mu.Unlock()
	err := l.write(ctx, taken)
	if err != nil {
		for page, set := range taken {
			l.Note(page, set...)
		}
	}
	return err
}

// write sends the pages in the order of their topics, so a reader that has one has those before it.
func (l *Log) write(ctx context.Context, pages map[Page]Set) error {
	var records []receipt
	for _, page := range slices.SortedFunc(maps.Keys(pages), func(a, b Page) int { return strings.Compare(a.Topic, b.Topic) }) {
		for spans := range slices.Chunk(pages[page], maxSpans) {
			records = append(records, receipt{Page: page, Spans: spans})
		}
	}
	return l.produce(ctx, records)
}

func (l *Log) produce(ctx context.Context, receipts []receipt) error {
	var records []*kgo.Record
	for _, r := range receipts {
		r.Format = format
		value, _ := json.Marshal(r) // plain fields
		records = append(records, &kgo.Record{Topic: l.topic, Value: value})
	}
	if err := l.cluster.Client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return fmt.Errorf("write to %s: %w", l.topic, err)
	}
	return nil
}

// Refresh reads what has been written since the last time.
func (l *Log) Refresh(ctx context.Context) error {
	for {
		spans, err := l.cluster.Spans(ctx, l.topic)
		if err != nil {
			return err
		}
		l.mu.Lock()
		l.start = spans[0].From
		// What another process has deleted is in its summary, further on.
		unread := spans[0].Since(l.next)
		l.mu.Unlock()
		if err := l.cluster.Read(ctx, l.topic, map[int32]kafka.Span{0: unread}, l.store); !errors.Is(err, kafka.ErrGone) {
			return err
		}
	}
}

func (l *Log) store(r *codecs.Record) error {
	var read receipt
	if json.Unmarshal(r.Value, &read) != nil || read.Format != format {
		return fmt.Errorf("receipt at %v: %w", r.Position, formats.ErrFormat)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.next = max(l.next, r.Offset+1)
	if v := read.Vitals; v == nil {
		l.stored[read.Page] = l.stored[read.Page].With(read.Spans...)
	} else {
		l.storeVitals(v, r.Offset)
	}
	return nil
}

// Of returns a page as last read.
func (l *Log) Of(page Page) Set {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stored[page]
}

// Pages returns every page as last read.
func (l *Log) Pages() map[Page]Set {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.stored)
}

// Shorten replaces the records that have been read with a summary of the pages that still matter, if that saves much,
// or if an error from before an erasure is among them.
func (l *Log) Shorten(ctx context.Context, obsolete func(Page) bool) error {
	l.mu.Lock()
	maps.DeleteFunc(l.stored, func(page Page, _ Set) bool { return obsolete(page) })
	summary, start, next := maps.Clone(l.stored), l.start, l.next
	vitals, quotesErased := l.keptVitals(), l.hasErrorsBefore(l.erasures())
	l.mu.Unlock()
	if !quotesErased && next-start <= int64(2*(len(summary)+len(vitals))+slack) {
		return nil
	}
	if err := errors.Join(l.write(ctx, summary), l.produce(ctx, vitals)); err != nil {
		return err
	}
	return Trim(ctx, l.cluster, l.topic, next)
}

// Trim deletes the records before an offset from a topic with one partition.
func Trim(ctx context.Context, cluster *kafka.Cluster, topic string, before int64) error {
	deleted, err := cluster.Admin.DeleteRecords(ctx, kafka.Offsets{topic: {0: before}}.Admin())
	if err == nil {
		err = deleted.Error()
	}
	if err != nil && !errors.Is(err, kerr.OffsetOutOfRange) { // another process has gone further
		return fmt.Errorf("trim %s: %w", topic, err)
	}
	return nil
}
