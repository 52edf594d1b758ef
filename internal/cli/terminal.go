package cli

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/mattn/go-isatty"
)

// ShellWord quotes what a shell would act on, for users' text in a command that is meant to be pasted.
func ShellWord(word string) string {
	if word != "" && word[0] != '=' && strings.Trim(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.,:@/+=") == "" {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// ClearScreen empties the screen and reports true, if standard output is a terminal.
func (s *IO) ClearScreen() bool {
	if s.outIsTerminal {
		fmt.Fprint(s.Out, "\x1b[H\x1b[2J")
	}
	return s.outIsTerminal
}

func isTerminal(stream io.Writer) bool {
	file, ok := stream.(*os.File)
	return ok && isatty.IsTerminal(file.Fd())
}
