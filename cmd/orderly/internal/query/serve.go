package query

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/orderly/orderly/cmd/orderly/internal/shared/serve"
	"github.com/orderly/orderly/internal/cli"
)

// Serve runs the query API and the status page.
type Serve struct {
	serve.Config
}

// Help is shown by --help.
func (*Serve) Help() string {
	return `It only reads, unless you give --allow-repairs. Without --state-dir its copy of the tables is in the user's cache directory.

Example: orderly serve --brokers localhost:9092`
}

// Run runs the command.
func (s *Serve) Run(ctx context.Context, streams *cli.IO) error {
	if s.Copy.StateDir == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return cli.Usage(fmt.Errorf("--state-dir is required here: %w", err))
		}
		s.Copy.StateDir = filepath.Join(cache, "orderly", "state")
	}
	s.Copy.Logger = slog.New(slog.NewTextHandler(streams.Err, nil))
	server, err := serve.Open(ctx, s.Config)
	if err != nil {
		return err
	}
	s.Copy.Logger.Info("serving", "pipeline", s.Copy.Pipeline(), "url", server.URL())
	return server.Run(ctx)
}
