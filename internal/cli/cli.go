// Package cli is what Orderly's commands share: flags from the command line, the environment and a file,
// exit statuses, signals, and output that is safe for a terminal.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/orderly/orderly/internal/progress"
	"github.com/orderly/orderly/pipeline/conn"
)

// Exit statuses.
const (
	Done = iota
	Failed
	BadUsage
	Findings
)

// ErrFindings ends a command that has worked and found something, which it has already reported.
var ErrFindings = errors.New("finished with findings")

type usageError struct{ error }

// Usage marks an error as the caller's.
func Usage(err error) error { return usageError{err} }

// IO is a command's standard streams.
type IO struct {
	In       io.Reader
	Out, Err io.Writer

	// These are set while a program runs.
	progress      *progress.Line
	outIsTerminal bool
}

// Program is a binary's command line.
type Program[T any] struct {
	Name, Description string
	// Command is a kong grammar. What is selected has the method Run(context.Context, *IO) error.
	Command *T
}

// Main runs the program on the process's arguments, and exits. SIGINT and SIGTERM end its context,
// and a second one ends the process.
func (p Program[T]) Main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	os.Exit(p.Run(ctx, os.Args[1:], &IO{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}))
}

type common struct {
	Config     string           `placeholder:"FILE" help:"YAML or JSON file whose keys are flag names. Flags and ORDERLY_* variables come before it."`
	Version    kong.VersionFlag `env:"-" help:"Print the version."`
	Completion completionFlag   `env:"-" placeholder:"SHELL" predictor:"shell" help:"Print the completion script for bash, zsh or fish."`
}

type exit int

// Run returns the program's exit status.
func (p Program[T]) Run(ctx context.Context, args []string, streams *IO) (status int) {
	defer func() {
		if cause := recover(); cause != nil {
			code, ok := cause.(exit)
			if !ok {
				panic(cause)
			}
			status = int(code)
		}
	}()
	err := p.run(ctx, args, *streams)
	if err == nil {
		return Done
	} else if errors.Is(err, ErrFindings) {
		return Findings
	}
	fmt.Fprintf(streams.Err, "%s: %s\n", p.Name, Lines(err.Error()))
	_, setting := errors.AsType[conn.SettingError](err)
	if _, usage := errors.AsType[usageError](err); usage || setting {
		fmt.Fprintf(streams.Err, "See %s --help.\n", p.Name)
		return BadUsage
	}
	return Failed
}

func (p Program[T]) run(ctx context.Context, args []string, streams IO) error {
	file := new(configFile)
	parser := p.parser(kong.Resolvers(file), kong.Writers(streams.Out, streams.Err),
		kong.BindTo(ctx, (*context.Context)(nil)), kong.Bind(&streams))
	if len(args) > 0 && args[0] == completeWord {
		return printCompletions(parser)
	}
	command, err := parser.Parse(args)
	// An unusable file comes first: it explains the missing flags that the parser complains of.
	err = cmp.Or(file.err, err)
	if err == nil {
		err = cmp.Or(refuseRepeatedSelectors(command), refuseEmptySelectors(command, file))
	}
	if err != nil {
		return Usage(err)
	}
	streams.outIsTerminal = isTerminal(streams.Out)
	ctx, stop := streams.showProgress(ctx, command)
	defer stop()
	command.BindTo(ctx, (*context.Context)(nil))
	return command.Run()
}

func (p Program[T]) parser(more ...kong.Option) *kong.Kong {
	return kong.Must(p.Command, append([]kong.Option{
		kong.Name(p.Name), kong.Description(p.Description), kong.Embed(new(common)),
		kong.DefaultEnvars("ORDERLY"), kong.Vars{"version": p.Name + " " + version()},
		kong.Exit(func(code int) { panic(exit(code)) }),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, NoExpandSubcommands: true}),
	}, more...)...)
}

// Model returns the program's commands and flags.
func (p Program[T]) Model() *kong.Application { return p.parser().Model }

// release is set by the linker in a release build.
var release string

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && release == "" {
		return info.Main.Version
	}
	return release
}
