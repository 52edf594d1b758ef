package repair

import (
	"context"
	"slices"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/kafka"
)

// rowAt names a row of one stage's table.
type rowAt struct {
	partition int32
	key       string
}

// queues follows the heads of the blocked queues that some jobs are about.
type queues struct {
	connection *connection
	tables     map[string]*kafka.Tail
	heads      map[string]map[rowAt]formats.Queue
}

func (d *connection) headOf(j *job) rowAt {
	return rowAt{j.repair.Record.Partition, string(formats.Blocked.AppendQueueKey(nil, d.scopeOf(j.Stage, j.repair.Row)))}
}

func (d *connection) queuesOf(jobs []*job) *queues {
	q := &queues{d, map[string]*kafka.Tail{}, map[string]map[rowAt]formats.Queue{}}
	for _, j := range jobs {
		if q.tables[j.Stage] == nil {
			table := catalog.TableTopic(j.Stage)
			if stage, _ := d.stage(j.Stage); stage != nil { // a record that cannot be read is reported when the repair is prepared
				table = stage.Table
			}
			q.tables[j.Stage] = &kafka.Tail{Topic: table, Only: map[int32]bool{}}
			q.heads[j.Stage] = map[rowAt]formats.Queue{}
		}
		q.tables[j.Stage].Only[j.repair.Record.Partition] = true
		q.heads[j.Stage][d.headOf(j)] = formats.Queue{}
	}
	return q
}

func (q *queues) read(ctx context.Context) error {
	for stage, table := range q.tables {
		heads := q.heads[stage]
		err := table.ReadOn(ctx, q.connection.Cluster, func(r *codecs.Record) (err error) {
			if _, wanted := heads[rowAt{r.Partition, string(r.Key)}]; wanted {
				heads[rowAt{r.Partition, string(r.Key)}], err = formats.DecodeQueue(r.Value)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (q *queues) head(j *job) formats.Queue { return q.heads[j.Stage][q.connection.headOf(j)] }

// onlyParking keeps the jobs whose entries park their orders.
func (d *connection) onlyParking(ctx context.Context, jobs []*job) ([]*job, error) {
	q := d.queuesOf(jobs)
	err := q.read(ctx)
	return slices.DeleteFunc(jobs, func(j *job) bool { return q.head(j).ParkedBy != j.ID }), err
}
