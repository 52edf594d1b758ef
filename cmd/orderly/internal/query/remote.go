// Package query has the commands that read a pipeline's tables: get, orders, table and serve.
package query

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/serve"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/progress"
	"github.com/orderly/orderly/internal/wait"
	"github.com/orderly/orderly/pipeline/conn"
	"github.com/orderly/orderly/state/query"
)

// Remote is the flags for asking a server in place of Kafka.
type Remote struct {
	Server string `placeholder:"URL" help:"Ask a running 'orderly serve', which needs no --brokers."`
	serve.Token
}

func (r Remote) client(c conn.Config) (*serve.Client, error) {
	client, err := serve.NewClient(r.Server, r.Token, c.AllowCleartextSecrets)
	if err != nil {
		return nil, cli.Usage(err)
	}
	return client, nil
}

// withCopy loads the tables, showing how far that is, and calls use.
func withCopy(ctx context.Context, streams *cli.IO, c query.Config, use func(*query.DB) error) error {
	db, err := query.Connect(ctx, c)
	if err != nil {
		return err
	}
	loading, done := context.WithCancel(ctx)
	var showing sync.WaitGroup
	showing.Go(func() {
		for wait.Sleep(loading, 200*time.Millisecond) == nil {
			if table, left := db.Loading(); table != "" {
				streams.Progress(fmt.Sprintf("Reading %s: %s offsets to go", table, humanize.Comma(left)))
			}
		}
		streams.Progress("")
	})
	err = db.Refresh(progress.Without(ctx))
	done()
	showing.Wait()
	if err == nil {
		err = use(db)
	}
	return errors.Join(err, db.Close())
}
