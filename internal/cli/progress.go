package cli

import (
	"context"
	"io"
	"os"
	"slices"

	"github.com/alecthomas/kong"

	"github.com/orderly/orderly/internal/progress"
)

// Progress says what the command is doing. Empty text ends that step. Long reads of a topic show by themselves.
func (s *IO) Progress(text string) { s.progress.Step(Text(text)) }

// showProgress gives the command a progress line until stop is called. It returns the context that shows reads on it.
func (s *IO) showProgress(ctx context.Context, command *kong.Context) (_ context.Context, stop func()) {
	has := func(name string) bool {
		return slices.ContainsFunc(command.Flags(), func(flag *kong.Flag) bool {
			return flag.Name == name && !flag.Target.IsZero()
		})
	}
	terminal := isTerminal(s.Err)
	isLog := has("log-format")
	spoilsJSON := has("json") && !terminal && sameFile(s.Out, s.Err)
	if isLog || spoilsJSON {
		return ctx, func() {}
	}
	s.progress = progress.New(s.Err, terminal)
	if s.outIsTerminal || sameFile(s.Out, s.Err) {
		s.Out = s.progress.Around(s.Out)
	}
	s.Err = s.progress.Around(s.Err)
	return progress.With(ctx, s.progress), s.progress.Start()
}

// sameFile reports whether two streams end in one place, as after 2>&1.
func sameFile(a, b io.Writer) bool {
	var infos []os.FileInfo
	for _, stream := range []io.Writer{a, b} {
		if file, ok := stream.(*os.File); ok {
			if info, err := file.Stat(); err == nil {
				infos = append(infos, info)
			}
		}
	}
	return len(infos) == 2 && os.SameFile(infos[0], infos[1])
}
