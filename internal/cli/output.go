package cli

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf8"
)

// Text returns users' text as a terminal may show it: unchanged, or else quoted with escapes.
func Text[T ~string | ~[]byte](text T) string {
	return quoteUnless(string(text), strconv.IsPrint)
}

func quoteUnless(s string, shown func(rune) bool) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !shown(r) }) {
		return s
	}
	return strconv.Quote(s)
}

// Lines is [Text] for each line of a message, in which any kind of space is fine: Protobuf's errors have no-break ones.
func Lines(message string) string {
	lines := strings.Split(message, "\n")
	for i, line := range lines {
		lines[i] = quoteUnless(line, strconv.IsGraphic)
	}
	return strings.Join(lines, "\n")
}

// JSON writes a command's answer for --json.
func JSON[T any](streams *IO, answer T) error {
	encoder := json.NewEncoder(streams.Out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(answer)
}

// Table writes aligned columns, each cell through [Text].
func (s *IO) Table(rows [][]string) error {
	out := bufio.NewWriter(s.Out)
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = Text(cell)
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	return errors.Join(w.Flush(), out.Flush())
}

// Confirm asks a question, and reports whether the answer is the given word.
func (s *IO) Confirm(question, word string) bool {
	fmt.Fprintf(s.Err, "%s Type %s to go on: ", question, word)
	answer, _ := bufio.NewReader(s.In).ReadString('\n') // no input is no
	s.progress.Answered()
	return strings.TrimSpace(answer) == word
}
