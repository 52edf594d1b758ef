// Package tablecopy keeps a goka application's GROUP-table as plain goka expects it, while the stage has its rows in a
// state topic. goka cannot read that one: it waits for ever behind a transaction marker, sees aborted writes, and takes
// the runtime's rows for its own.
//
// Committed rows are copied with no transaction, so nothing fences a zombie. Each record therefore says at which offset
// its writer expected it. One that is there proves that nobody else wrote since the writer read the copy's end, so the
// copy is right up to that row. Whatever follows the last such record is copied again.
package tablecopy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/wait"
)

const (
	writeTimeout = 15 * time.Second
	// watchEvery is how soon another writer's record is noticed in a partition that has nothing to copy.
	watchEvery = 2 * time.Second
)

// Topics names one copy.
type Topics struct {
	State, Plain *kafka.Topic
	// ID tells this copy's records from those of an earlier time under Orderly.
	ID string
}

// Copier copies some partitions. After an error it must be closed.
type Copier struct {
	cluster *kafka.Cluster
	topics  Topics
	client  *kgo.Client

	mu         sync.Mutex // held during a write
	partitions map[int32]*partition
	failure    error
}

type partition struct {
	// next is the state topic's first offset that is not copied, and end is the end of the copy.
	next, end int64
	// proven is the offset after the last record that is where its writer expected it, or zero.
	proven int64
	// foreign is true if others have written rows from there on.
	foreign bool
}

// Open finds how far these partitions are copied.
func Open(ctx context.Context, cluster *kafka.Cluster, topics Topics, partitions []int32) (*Copier, error) {
	c := &Copier{cluster: cluster, topics: topics, partitions: map[int32]*partition{}}
	if err := c.findPositions(ctx, partitions); err != nil {
		return nil, err
	}
	var err error
	c.client, err = newWriter(cluster, topics.Plain)
	return c, err
}

// newWriter is not idempotent, so that a write can be given up at any time. A retry that writes twice shows in the offsets.
func newWriter(cluster *kafka.Cluster, to *kafka.Topic) (*kgo.Client, error) {
	return cluster.NewClient(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.DisableIdempotentWrite(),
		kgo.ProducerBatchMaxBytes(int32(to.MaxBytes())))
}

// findPositions reads back from the end of each partition, in growing steps, to the last record that proves anything.
func (c *Copier) findPositions(ctx context.Context, partitions []int32) error {
	spans, err := c.cluster.Spans(ctx, c.topics.Plain.Name)
	if err != nil {
		return err
	}
	left := slices.Clone(partitions)
	for back := int64(1); len(left) > 0; back *= 64 {
		tails := map[int32]kafka.Span{}
		for _, p := range left {
			tails[p] = spans[p].Since(spans[p].To - back)
			c.partitions[p] = &partition{next: math.MaxInt64, end: spans[p].To}
		}
		err := c.cluster.Read(ctx, c.topics.Plain.Name, tails, func(r *formats.Record) error {
			c.partitions[r.Partition].see(r, c.topics.ID)
			return nil
		})
		if err != nil {
			return err
		}
		left = slices.DeleteFunc(left, func(p int32) bool { return c.partitions[p].proven > 0 || tails[p] == spans[p] })
	}
	return nil
}

func (p *partition) see(r *formats.Record, id string) {
	switch s, ours := stampOf(r, id); {
	case !ours:
		p.foreign = true
	case s.at == r.Offset:
		p.next, p.proven, p.foreign = s.next, r.Offset+1, false
	default:
		p.next = min(p.next, max(s.next-1, 0))
	}
}

// Foreign reports whether plain goka has written rows since the stage last ran.
func (c *Copier) Foreign() bool {
	for _, p := range c.partitions {
		if p.foreign && p.proven > 0 {
			return true
		}
	}
	return false
}

// ReadForeign visits the rows that others have written: at the first start the whole table, and later what plain goka
// has added. The caller stores them in the state topic before it calls Begin.
func (c *Copier) ReadForeign(ctx context.Context, visit func(*formats.Record) error) error {
	spans, err := c.cluster.Spans(ctx, c.topics.Plain.Name)
	if err != nil {
		return err
	}
	unread := map[int32]kafka.Span{}
	for number, p := range c.partitions {
		if p.foreign {
			unread[number] = kafka.Span{From: max(spans[number].From, p.proven), To: p.end}
		}
	}
	return c.cluster.Read(ctx, c.topics.Plain.Name, unread, func(r *formats.Record) error {
		if _, ours := stampOf(r, c.topics.ID); ours || string(r.Key) == checkpointKey {
			return nil
		}
		return visit(r)
	})
}

// Begin ends each partition with a record that proves its position. The stage may change rows only afterwards, or a
// later start would take goka's rows in again, over newer ones.
func (c *Copier) Begin(ctx context.Context) error {
	ends, err := c.cluster.Ends(ctx, c.topics.State.Name)
	if err != nil {
		return err
	}
	var checkpoints []*kgo.Record
	for number, p := range c.partitions {
		p.next = min(p.next, ends[c.topics.State.Name][number]) // what was taken in at the first start is there already
		if p.proven == 0 || p.proven < p.end {
			checkpoints = append(checkpoints, &kgo.Record{Partition: number, Offset: p.next - 1, Key: []byte(checkpointKey)})
		}
	}
	return c.write(ctx, checkpoints)
}

// Follow copies rows as they commit, until ctx ends or another writer is noticed.
func (c *Copier) Follow(ctx context.Context) error {
	jobs, ctx := errgroup.WithContext(ctx)
	jobs.Go(func() error { return c.copyUntil(ctx, func() bool { return false }) })
	jobs.Go(func() error {
		return wait.Every(watchEvery).Until(ctx, func() (bool, error) { return false, c.checkEnds(ctx) })
	})
	return jobs.Wait()
}

// Flush copies all that is committed now. Follow must have returned.
func (c *Copier) Flush(ctx context.Context) error {
	if c.failure != nil {
		return c.failure
	}
	ends, err := c.cluster.Ends(ctx, c.topics.State.Name)
	if err != nil {
		return err
	}
	return c.copyUntil(ctx, func() bool {
		for number, p := range c.partitions {
			if p.next < ends[c.topics.State.Name][number] {
				return false
			}
		}
		return true
	})
}

// Close ends the copier.
func (c *Copier) Close() { c.client.Close() }

func (c *Copier) copyUntil(ctx context.Context, done func() bool) error {
	if done() {
		return nil
	}
	from := kafka.Offsets{}
	for number, p := range c.partitions {
		from.Set(c.topics.State.Name, number, p.next)
	}
	reader, err := c.cluster.NewReader(from)
	if err != nil {
		return err
	}
	defer reader.Close()
	for !done() {
		chunks, err := reader.Poll(ctx, nil)
		if err != nil {
			return err
		}
		// A stop lets the write end, so that Flush knows where to go on.
		if err := c.copyChunks(context.WithoutCancel(ctx), chunks); err != nil {
			return err
		}
	}
	return nil
}

func (c *Copier) copyChunks(ctx context.Context, chunks []kafka.Chunk) error {
	var rows []*kgo.Record
	for _, chunk := range chunks {
		for _, r := range chunk.Records {
			c.partitions[chunk.Partition].next = r.Offset + 1
			if !r.Attrs.IsControl() && !bytes.HasPrefix(r.Key, []byte(formats.RuntimePrefix)) {
				rows = append(rows, &kgo.Record{Partition: chunk.Partition, Offset: r.Offset, Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value)})
			}
			r.Recycle()
		}
	}
	return c.write(ctx, rows)
}

// write stamps and sends records, which come with their offsets in the state topic.
func (c *Copier) write(ctx context.Context, records []*kgo.Record) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	expected := make([]int64, len(records))
	for i, r := range records {
		p := c.partitions[r.Partition]
		r.Topic, r.Headers = c.topics.Plain.Name, []kgo.RecordHeader{stamp{r.Offset + 1, p.end}.header(c.topics.ID)}
		expected[i] = p.end
		p.end++
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	if err := c.client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		c.failure = fmt.Errorf("copy rows to %s: %w", c.topics.Plain.Name, err)
		return c.failure
	}
	for i, r := range records {
		if r.Offset != expected[i] {
			return c.overtaken(r.Partition)
		}
	}
	return nil
}

// ErrOvertaken reports a record in the copy that the copier has not written. The next one to open mends the copy.
var ErrOvertaken = errors.New("has a record that this instance did not expect")

func (c *Copier) overtaken(partition int32) error {
	c.failure = fmt.Errorf("%s/%d %w", c.topics.Plain.Name, partition, ErrOvertaken)
	return c.failure
}

func (c *Copier) checkEnds(ctx context.Context) error {
	ends, _ := c.cluster.Ends(ctx, c.topics.Plain.Name) // after a failure, the next round tells
	c.mu.Lock()
	defer c.mu.Unlock()
	for number, p := range c.partitions {
		if ends[c.topics.Plain.Name][number] > p.end {
			return c.overtaken(number)
		}
	}
	return nil
}
