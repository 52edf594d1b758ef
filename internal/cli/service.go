package cli

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"runtime/debug"
	"runtime/pprof"

	"github.com/orderly/orderly/pipeline"
)

// Service is the flags and the life of a process that runs stages.
type Service struct {
	LogLevel   slog.Level `group:"Process" default:"info" help:"Least level to log: debug, info, warn or error."`
	LogFormat  string     `group:"Process" enum:"text,json" default:"text" help:"Log format: text or json."`
	CPUProfile string     `group:"Process" name:"cpu-profile" placeholder:"FILE" help:"Write a CPU profile of the whole run."`
}

// Logger returns the logger that the flags describe.
func (s Service) Logger(streams *IO) *slog.Logger {
	options := &slog.HandlerOptions{Level: s.LogLevel}
	if s.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(streams.Err, options))
	}
	return slog.New(slog.NewTextHandler(streams.Err, options))
}

// Serve runs the stages that open returns, until ctx ends. It sets config's logger before it calls open.
func (s Service) Serve(ctx context.Context, streams *IO, config *pipeline.Config, open func(context.Context) (*pipeline.Group, error)) (err error) {
	config.Logger = s.Logger(streams)
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(150)
	}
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
	group, err := open(ctx)
	if err == nil {
		return group.Run(ctx)
	} else if ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(ctx))) {
		return nil
	}
	return err
}
