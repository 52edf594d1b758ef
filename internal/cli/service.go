package cli

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/pprof"
	"strings"

	"github.com/orderly/orderly/internal/telemetry"
	"github.com/orderly/orderly/pipeline"
)

// Service is the flags and the life of a process that runs stages.
type Service struct {
	LogLevel   slog.Level       `group:"Process" default:"info" placeholder:"LEVEL" help:"Least level to log: debug, info, warn or error."`
	LogFormat  string           `group:"Process" enum:"text,json" default:"text" help:"Log format: text or json."`
	CPUProfile string           `group:"Process" name:"cpu-profile" placeholder:"FILE" help:"Write a CPU profile of the whole run."`
	Telemetry  telemetry.Config `embed:""`
}

// Logger returns the logger that the flags describe.
func (s Service) Logger(streams *IO) *slog.Logger {
	options := &slog.HandlerOptions{Level: s.LogLevel}
	if s.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(streams.Err, options))
	}
	return slog.New(slog.NewTextHandler(streams.Err, options))
}

// Serve runs the stages that open returns, until ctx ends. It sets config's logger and observer before it calls open.
func (s Service) Serve(ctx context.Context, streams *IO, config *pipeline.Config, open func(context.Context) (*pipeline.Group, error)) error {
	return s.Observe(ctx, streams, func(t *telemetry.Telemetry) error {
		config.Logger, config.Observer = t.Log, t.Observer
		group, err := open(ctx)
		if ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(ctx))) {
			return nil
		} else if err != nil {
			return err
		}
		for _, stage := range group.Stages {
			t.Watch(stage.Status)
		}
		return group.Run(ctx)
	})
}

// Observe calls work with the process's logging, telemetry and profile set up. It is Serve for work that is no stage.
func (s Service) Observe(ctx context.Context, streams *IO, work func(*telemetry.Telemetry) error) error {
	paceCollector()
	if s.CPUProfile != "" {
		file, err := os.Create(s.CPUProfile)
		if err == nil {
			defer file.Close()
			err = pprof.StartCPUProfile(file)
		}
		if err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	service := strings.TrimSuffix("orderly-"+filepath.Base(os.Args[0]), "-orderly")
	t, err := s.Telemetry.Start(ctx, service, s.Logger(streams))
	if _, setting := errors.AsType[telemetry.SettingError](err); setting {
		return Usage(err)
	} else if err != nil {
		return err
	}
	defer t.Close()
	t.Log.Info("starting", "version", version())
	return work(t)
}
