package work

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/orderly/orderly/internal/stages/receipts"
	"github.com/orderly/orderly/processors/sink"
)

// The receipts also say what has been sent to a database, on pages whose Topic starts with one of these and goes on
// with the claim. They sort before any topic's name and in this order, which is how they reach Kafka: a job's
// offset before its transaction's count, and that before its receipt.
const (
	// sentPages have the stretches of a topic from which a process has sent jobs.
	sentPages = "#sent/"
	// writePages have the span from zero to the number of transactions that a process has committed.
	writePages = "#writes/"
)

// position counts this process's transactions in a database and in the receipts. A database with a lower count than
// the receipts have for any process has lost rows.
type position struct {
	database sink.Tracked
	receipts *receipts.Log
	// process names this process's count.
	process string

	mu     sync.Mutex
	writes int64
	// sent has no gaps, which would grow with every retry. Sending a job again does no harm.
	sent map[receipts.Page]receipts.Span
}

func (p *position) sentPrefix() string { return sentPages + p.database.Claim().ID + "/" }

func (p *position) writesTopic() string { return writePages + p.database.Claim().ID }

// sentLife tells apart the topics of one name, and the times between seeks.
func (o *baseline) sentLife() string { return o.TopicID + "/" + o.Life }

// topicOf returns the topic that a page of sent offsets is about, and false for any other page.
func (p *position) topicOf(page receipts.Page) (string, bool) {
	return strings.CutPrefix(page.Topic, p.sentPrefix())
}

// partOf names the position that says how much of a page the database has.
func (p *position) partOf(page receipts.Page) string {
	topic, _ := p.topicOf(page)
	return fmt.Sprintf("%s/%d/%s", topic, page.Partition, page.Life)
}

// write applies the jobs' events in one counted transaction.
func (p *position) write(ctx context.Context, jobs []*job, events []sink.Event) error {
	for len(jobs) > 0 {
		first, n := jobs[0], 0
		span := receipts.Span{From: first.offset, To: first.offset}
		for ; n < len(jobs) && jobs[n].subscription == first.subscription && jobs[n].partition == first.partition; n++ {
			span = span.Hull(receipts.Span{From: jobs[n].offset, To: jobs[n].offset + 1})
		}
		p.noteSent(receipts.Page{Topic: p.sentPrefix() + first.subscription.topic.Name, Life: first.subscription.sentLife(), Partition: first.partition}, span)
		jobs = jobs[n:]
	}
	return p.count(ctx, events, map[string]sink.Position{})
}

func (p *position) noteSent(page receipts.Page, span receipts.Span) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if before, ok := p.sent[page]; ok {
		span = span.Hull(before)
	}
	p.sent[page] = span
	p.receipts.Note(page, span)
}

// count runs a transaction that also raises the positions in at. It fails if the database has lost an earlier one.
func (p *position) count(ctx context.Context, events []sink.Event, at map[string]sink.Position) error {
	p.mu.Lock()
	at[p.process] = sink.Position{Writes: p.writes}
	p.mu.Unlock()
	writes, err := p.database.WriteAt(ctx, events, at)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.writes = max(p.writes, writes[p.process])
	p.receipts.Note(receipts.Page{Topic: p.writesTopic(), Life: p.process}, receipts.Span{To: p.writes})
	return nil
}

// lacking returns, for each process of which the database has lost transactions, how many it should have.
func (p *position) lacking(pages map[receipts.Page]receipts.Set, stored map[string]sink.Position) map[string]int64 {
	lacking := map[string]int64{}
	for page, set := range pages {
		if page.Topic == p.writesTopic() && stored[page.Life].Writes < set.Count() {
			lacking[page.Life] = set.Count()
		}
	}
	return lacking
}
