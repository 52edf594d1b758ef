package main

import (
	"context"
	"database/sql"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/orderly/orderly/processors/sink/sinktest"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	sinktest.Run(t, func(t *testing.T) sinktest.Subject {
		o := &outbox{path: filepath.Join(t.TempDir(), "shop.db")}
		return sinktest.Subject{Sink: o, Read: func(ctx context.Context, tenant, order string) (messages [][]byte, err error) {
			rows, err := o.db.QueryContext(ctx, "SELECT message FROM outbox WHERE tenant = ? AND id = ? ORDER BY seq", tenant, order)
			if err != nil {
				return nil, err
			}
			defer rows.Close()
			for rows.Next() {
				var message []byte
				if err := rows.Scan(&message); err != nil {
					return nil, err
				}
				messages = append(messages, message)
			}
			return messages, rows.Err()
		}}
	})
}

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "--brokers" {
		main()
	}
	m.Run()
}

func TestCommand(t *testing.T) {
	t.Parallel()
	p := stagetest.New(t, 2)
	paid := p.Raw("acme", `{"tenant_id":"acme","order_id":"o-1","version":2,"type":"paid"}`)
	p.Produce(paid, p.Event("acme", "o-1", 1), p.Raw("acme", string(paid.Value)))
	p.Start(p.Rekey()).Drain()
	path := filepath.Join(t.TempDir(), "shop.db")
	cmd := exec.CommandContext(t.Context(), os.Args[0], p.Flags("--database", path, "--state-dir", t.TempDir())...)
	cmd.Stderr = t.Output()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	db, err := sql.Open("sqlite", path)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	var messages int
	testenv.Eventually(t, "the order to be paid", func() bool {
		return db.QueryRowContext(t.Context(), "SELECT (SELECT count(*) FROM outbox) FROM orders WHERE status = 'paid'").Scan(&messages) == nil
	})
	if err := cmd.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if err := cmd.Wait(); err != nil || messages != 2 {
		t.Errorf("the command ended with %v, and left %d messages", err, messages)
	}
}
