package simulation

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline/internal/lane"
)

const (
	sessionTimeout     = 10 * time.Second
	transactionTimeout = 15 * time.Second
)

// The indexes of the stage's topics.
const (
	sourceInput, repairInput = 0, 1
	resultOutput             = lane.GraphOutputs
)

var inputTopics = []string{"source", "repair"}

var (
	errDead       = errors.New("the process is dead")
	errNetwork    = errors.New("the connection broke")
	errGeneration = errors.New("ILLEGAL_GENERATION")
	errFenced     = errors.New("PRODUCER_FENCED")
)

// cluster is as much of Kafka as the guarantee rests on: logs, transactions, and a group with generations.
type cluster struct {
	world      *world
	partitions []*partition

	generation int
	members    []*process
	// rebalancing is true from a change of members until all have joined again.
	rebalancing bool
	// writers has the only writer that may use each transactional id.
	writers map[string]*writer
}

// partition is one partition number of every topic.
type partition struct {
	world   *world
	inputs  [][]formats.Record
	offsets []int64
	// table is the table's log, with records of open and aborted transactions.
	table []logged
	// unstable counts the open transactions that hold an offset for the partition.
	unstable int

	// What a read-committed reader sees.
	rows       map[string][]byte
	results    []formats.Record
	quarantine []formats.Quarantined
}

type logged struct {
	record            formats.Record
	output, partition int
	transaction       *transaction
}

type transaction struct {
	records          []logged
	offsets          kafka.Offsets
	ended, committed bool
}

func newCluster(w *world) *cluster {
	c := &cluster{world: w, writers: map[string]*writer{}}
	for range w.settings.partitions {
		c.partitions = append(c.partitions, &partition{world: w, rows: map[string][]byte{}, inputs: make([][]formats.Record, len(w.inputs)), offsets: make([]int64, len(w.inputs))})
	}
	return c
}

// settled reports whether no open transaction holds the partition's offsets, or keeps readers from its table's end.
func (p *partition) settled() bool {
	return p.unstable == 0 && !slices.ContainsFunc(p.table, func(r logged) bool { return !r.transaction.ended })
}

func (c *cluster) produce(input, number int, key, value []byte) {
	c.produceAt(c.world.now, input, number, key, value)
}

func (c *cluster) produceAt(at time.Time, input, number int, key, value []byte) {
	log := &c.partitions[number].inputs[input]
	position := formats.Position{Topic: c.world.inputs[input], Partition: int32(number), Offset: int64(len(*log)), Timestamp: at}
	*log = append(*log, formats.Record{Position: position, Key: key, Value: value})
}

// place returns the partition of a key, which is a letter.
func (c *cluster) place(key byte) int { return int(key-'a') % len(c.partitions) }

// join waits for the next generation, and returns it with the member's partitions.
func (c *cluster) join(p *process) (generation int, partitions []int32) {
	// A restarted instance takes the place of its dead process, as a static member does.
	c.members = slices.DeleteFunc(c.members, func(m *process) bool { return m.instance == p.instance })
	c.members, c.rebalancing, p.joining = append(c.members, p), true, true
	c.completeRebalance()
	c.world.awaitTrue(func() bool { return !p.joining })
	return p.generation, p.assigned
}

func (c *cluster) completeRebalance() {
	if len(c.members) == 0 || slices.ContainsFunc(c.members, func(m *process) bool { return !m.joining }) {
		return
	}
	c.generation++
	c.rebalancing = false
	for _, m := range c.members {
		m.joining, m.generation, m.assigned = false, c.generation, nil
	}
	for number := range c.partitions {
		owner := c.members[(number+c.generation)%len(c.members)]
		owner.assigned = append(owner.assigned, int32(number))
	}
}

// lostHeartbeats drops a member after the session timeout, if it is still silent then.
func (c *cluster) lostHeartbeats(p *process) {
	c.world.after(sessionTimeout, func() {
		if i := slices.Index(c.members, p); i >= 0 && (p.dead || p.frozen) {
			c.world.event("%s is dropped from the group", p)
			c.members, c.rebalancing, p.joining = slices.Delete(c.members, i, i+1), true, false
			c.generation++
			c.completeRebalance()
		}
	})
}

// writer is a transactional producer. It implements committer.Writer.
type writer struct {
	cluster    *cluster
	process    *process
	generation int
	open       *transaction
	next       map[int32]int64 // in the table's log
	// broken makes the next step fail, although the writer is not fenced.
	broken bool
}

// newWriter fences the instance's earlier writer, and aborts what that has left open.
func (c *cluster) newWriter(p *process, generation int) *writer {
	if old := c.writers[p.instance.name]; old != nil {
		old.end(false)
	}
	w := &writer{cluster: c, process: p, generation: generation, next: map[int32]int64{}}
	c.writers[p.instance.name] = w
	return w
}

// reach waits at a step of a commit, and returns the error that the step then gets.
func (w *writer) reach(step string) error {
	w.cluster.world.point(step)
	switch {
	case w.process.dead:
		return errDead
	case w.broken:
		return errNetwork
	case w.cluster.writers[w.process.instance.name] != w:
		return errFenced
	}
	return nil
}

func (w *writer) Open() bool { return w.open != nil }

func (w *writer) Next(_ int, partition int32) int64 { return w.next[partition] }

func (w *writer) Write(_ context.Context, outboxes []*kafka.Outbox) error {
	var records []logged
	for _, o := range outboxes {
		o.Drain(func(output int, partition int32, r formats.Record) {
			if partition == kafka.ByKey {
				partition = int32(w.cluster.place(r.Key[0]))
			}
			records = append(records, logged{record: r, output: output, partition: int(partition)})
		})
	}
	if len(records) == 0 {
		return nil
	}
	if err := w.reach("write"); err != nil {
		return err
	}
	w.begin()
	for _, r := range records {
		r.transaction = w.open
		w.open.records = append(w.open.records, r)
		if p := w.cluster.partitions[r.partition]; r.output == lane.TableOutput {
			p.table = append(p.table, r)
			w.next[int32(r.partition)] = int64(len(p.table))
		}
	}
	return nil
}

func (w *writer) begin() {
	if w.open != nil {
		return
	}
	t := new(transaction)
	w.open = t
	w.cluster.world.after(transactionTimeout, func() {
		if w.open == t {
			w.cluster.world.event("the transaction of %s times out", w.process)
			w.end(false)
			delete(w.cluster.writers, w.process.instance.name)
		}
	})
}

func (w *writer) Commit(_ context.Context, offsets kafka.Offsets) error {
	c := w.cluster
	if err := w.reach("offsets"); err != nil {
		return err
	}
	// As in Kafka, only offsets are checked against the generation.
	if len(offsets) > 0 && w.generation != c.generation {
		c.world.event("Kafka refuses the offsets of %s: its generation has ended", w.process)
		return errGeneration
	}
	plain := w.open == nil // offsets alone need no transaction, and commit in one step
	if plain {
		w.open = new(transaction)
	}
	w.open.offsets = offsets
	c.eachOffset(offsets, func(p *partition, _ int, _ int64) { p.unstable++ })
	if !plain {
		if err := w.reach("end"); err != nil {
			return err
		}
	}
	w.end(true)
	c.world.event("%s commits: %v", w.process, c)
	if c.world.shop == nil {
		c.world.checkCommitted()
	}
	return w.reach("reply")
}

func (c *cluster) eachOffset(offsets kafka.Offsets, visit func(p *partition, input int, next int64)) {
	for input, topic := range c.world.inputs {
		for number, next := range offsets[topic] {
			visit(c.partitions[number], input, next)
		}
	}
}

// end commits or aborts the open transaction, if there is one.
func (w *writer) end(commit bool) {
	t := w.open
	if t == nil {
		return
	}
	w.open, t.ended, t.committed = nil, true, commit
	w.cluster.eachOffset(t.offsets, func(p *partition, input int, next int64) {
		p.unstable--
		if commit {
			p.offsets[input] = next
		}
	})
	if commit {
		for _, r := range t.records {
			w.cluster.show(r)
		}
	}
}

// show lets read-committed readers see a record.
func (c *cluster) show(r logged) {
	p := c.partitions[r.partition]
	switch {
	case c.world.shop != nil && r.output >= lane.GraphOutputs:
		c.world.shop.show(r)
	case r.output == resultOutput:
		p.results = append(p.results, r.record)
	case r.output == lane.QuarantineOutput:
		entry, err := new(formats.QuarantineReader).Read(&r.record)
		if err != nil {
			c.world.violate("a quarantine entry cannot be read: %v", err)
		} else if entry.Repair == "" {
			p.quarantine = append(p.quarantine, *entry)
			c.world.workload.quarantined(r.partition, *entry)
		}
	case r.record.Value == nil:
		delete(p.rows, string(r.record.Key))
	default:
		p.rows[string(r.record.Key)] = r.record.Value
	}
}

// flow is a cluster that always takes the same amount. It implements committer.Flow.
type flow int64

func (f flow) Allowance() int64      { return int64(f) }
func (flow) Throttle() time.Duration { return 0 }
func (flow) Ample() bool             { return true }
