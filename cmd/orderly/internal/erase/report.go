package erase

import (
	"fmt"
	"strings"
	"time"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/kafka"
)

// Report is the command's answer. It has neither the tenant's id nor the order's, so it can be kept as a receipt.
type Report struct {
	// Done is true if every running instance has confirmed, a new reading has found nothing, and every topic has a time.
	Done bool `json:"done"`
	// Found is what the pipeline had when the command began.
	Found []Place `json:"found"`
	// GoneBy is the latest time among Streams. It is set only with Done.
	GoneBy  time.Time `json:"gone_by,omitzero"`
	Streams []Stream  `json:"streams"`
	// Pending says what keeps the erasure from being done.
	Pending   []string `json:"pending"`
	NotErased []string `json:"not_erased"`
}

// Place is what one topic has.
type Place struct {
	Topic   string `json:"topic"`
	Rows    int64  `json:"rows,omitempty"`
	Waiting int64  `json:"waiting_records,omitempty"`
	Entries int64  `json:"entries,omitempty"`
	Notes   int64  `json:"notes,omitempty"`
	Repairs int64  `json:"repairs,omitempty"`
}

func (p Place) what() string {
	var parts []string
	names := []string{"rows", "waiting records", "entries", "notes", "repairs"}
	for i, n := range []int64{p.Rows, p.Waiting, p.Entries, p.Notes, p.Repairs} {
		if n > 0 {
			parts = append(parts, fmt.Sprintf("%s: %d", names[i], n))
		}
	}
	return strings.Join(parts, ", ")
}

// Stream says when a topic will have lost its last copy.
type Stream struct {
	Topic string `json:"topic"`
	// GoneBy is when no client can read one, and SegmentsBy when a trimmed topic's files have none either.
	GoneBy     time.Time `json:"gone_by,omitzero"`
	SegmentsBy time.Time `json:"segments_by,omitzero"`
	Because    string    `json:"because"`
}

func (j *job) showPlan(found *findings, unbounded []*kafka.Topic) error {
	out := j.streams
	if j.JSON {
		out = &cli.IO{Out: j.streams.Err}
	}
	var rows [][]string
	for _, place := range found.places {
		rows = append(rows, []string{"  remove from " + place.Topic, place.what()})
	}
	for _, id := range found.unowned {
		rows = append(rows, []string{"  keep quarantine entry " + id, "it names no order, but has the id in its bytes; --entry erases it"})
	}
	for _, table := range unbounded {
		rows = append(rows, []string{"  configure " + table.Name, fmt.Sprintf("max.compaction.lag.ms: %v", j.CompactWithin)})
	}
	if len(found.places) == 0 {
		fmt.Fprintf(out.Out, "The tables and the quarantine have nothing of %s.\n", j.subject())
	} else {
		fmt.Fprintf(out.Out, "To erase %s:\n", j.subject())
	}
	return out.Table(rows)
}

func (j *job) showReport() (err error) {
	if j.JSON {
		err = cli.JSON(j.streams, j.report)
	} else {
		err = j.writeReport()
	}
	if err == nil && !j.report.Done {
		return cli.ErrFindings
	}
	return err
}

func (j *job) writeReport() error {
	out, r := j.streams.Out, &j.report
	list := func(heading string, lines []string) {
		fmt.Fprintf(out, "\n%s\n", heading)
		for _, line := range lines {
			fmt.Fprintf(out, "  %s\n", cli.Text(line))
		}
	}
	if r.Done {
		fmt.Fprintln(out, "\nErased from the tables, the queues, the quarantine and the files of every running instance. Later events are dropped.")
		if !r.GoneBy.IsZero() {
			fmt.Fprintf(out, "The last copy in these topics will be gone by %s, if the stages keep running and keep up.\n", r.GoneBy.Format(time.RFC3339))
		}
	} else {
		list("The erasure is recorded, but not done. Run the same command again once this is mended:", r.Pending)
	}
	rows := [][]string{{"TOPIC", "GONE BY", "BECAUSE"}}
	var segments time.Time
	for _, s := range r.Streams {
		when := "unknown"
		if !s.GoneBy.IsZero() {
			when = s.GoneBy.Format(time.RFC3339)
		}
		if s.SegmentsBy.After(segments) {
			segments = s.SegmentsBy
		}
		rows = append(rows, []string{s.Topic, when, s.Because})
	}
	fmt.Fprintln(out)
	if err := j.streams.Table(rows); err != nil {
		return err
	}
	fmt.Fprintln(out, "\nWhat is trimmed cannot be read, but stays in a broker's files until its whole segment is trimmed.")
	if !segments.IsZero() {
		fmt.Fprintf(out, "By segment.ms that is %s for streams that get new records. A worker's topics need new records too.\n", segments.Format(time.RFC3339))
	}
	fmt.Fprintln(out, "For the quarantine and the stages' repairs, run this command again once their segment.ms has passed.")
	list("Not erased:", r.NotErased)
	return nil
}
