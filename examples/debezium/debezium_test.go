// Package debezium tests the example, which is only settings.
package debezium

import (
	"bytes"
	"context"
	"database/sql"
	"os"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/intake"
	"github.com/orderly/orderly/processors/rekey"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

type settings[T any] struct {
	Flags T `embed:""`
}

func (*settings[T]) Run(context.Context) error { return nil }

func parse[T any](p *stagetest.Pipeline, args ...string) T {
	var s settings[T]
	args = p.Flags(append(args, "--state-dir", p.Config.StateDir)...)
	if (cli.Program[settings[T]]{Command: &s}).Run(p.T.Context(), args, &cli.IO{Out: p.T.Output(), Err: p.T.Output()}) != cli.Done {
		p.T.FailNow()
	}
	return s.Flags
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sequenceTheSample(t *testing.T) (*stagetest.Pipeline, *stagetest.Running) {
	p := stagetest.New(t, 2)
	sample, err := os.ReadFile("changes.tsv")
	check(t, err)
	for line := range bytes.Lines(sample) {
		key, value, _ := bytes.Cut(bytes.TrimSpace(line), []byte("\t")) // a tombstone's value is nil
		p.Produce(&kgo.Record{Topic: p.Source, Key: key, Value: value})
	}
	return p, p.Start(parse[rekey.Config](p, "--config", "rekey.yaml", "--source", p.Source)).Drain()
}

func TestATombstoneIsCountedAndADeleteIsReleased(t *testing.T) {
	t.Parallel()
	p, stages := sequenceTheSample(t)
	released := p.Versions(p.Config.Name + ".sequenced")
	if len(released["shop/17"]) != 3 || len(released["shop/18"]) != 2 || stages.Count(intake.CountTombstones) != 1 || len(p.Quarantine()) > 0 {
		t.Errorf("released %v, with %d tombstones", released, stages.Count(intake.CountTombstones))
	}
}

func TestADeleteRemovesTheRow(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	db, err := sql.Open("pgx", url)
	check(t, err)
	defer db.Close()
	schema, err := os.ReadFile("schema.sql")
	check(t, err)
	_, err = db.ExecContext(t.Context(), string(schema))
	check(t, err)
	p, _ := sequenceTheSample(t)
	p.Start(parse[apply.Config](p, "--config", "apply.yaml", "--sink", url)).Drain()
	var rows string
	check(t, db.QueryRowContext(t.Context(), "SELECT string_agg(orders::text, ' ' ORDER BY id) FROM orders").Scan(&rows))
	if rows != "(acme,17,shipped) (birch,19,new)" {
		t.Errorf("the rows are %s", rows)
	}
}
