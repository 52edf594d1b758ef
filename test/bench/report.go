package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// report collects one scenario's medians and how they stand against the targets.
type report struct {
	rows     []row
	verdicts [][]string
}

type row struct {
	label, contender string
	runs             int
	medians          figures
}

// add records the medians of runs, if there were any, and returns them.
func (r *report) add(label, contender string, runs []figures) figures {
	f := medians(runs)
	if len(runs) > 0 {
		r.rows = append(r.rows, row{label, contender, len(runs), f})
	}
	return f
}

func (r *report) atLeast(measure string, value, bound float64) {
	r.judge(measure, value, "at least "+number(bound), value >= bound)
}

func (r *report) atMost(measure string, value, bound float64) {
	r.judge(measure, value, "at most "+number(bound), value <= bound)
}

// judge leaves out a value that --only kept from being measured.
func (r *report) judge(measure string, value float64, target string, met bool) {
	if math.IsNaN(value) {
		return
	}
	verdict := "**missed**"
	if met {
		verdict = "met"
	}
	r.verdicts = append(r.verdicts, []string{measure, number(value), target, verdict})
}

// write prints Markdown, with a column for each metric that was measured.
func (r *report) write(w io.Writer, title string) {
	table := [][]string{{"case", "contender", "runs"}}
	for _, row := range r.rows {
		table = append(table, []string{row.label, row.contender, strconv.Itoa(row.runs)})
	}
	for _, m := range metrics {
		if slices.ContainsFunc(r.rows, func(row row) bool { return !math.IsNaN(row.medians.of(m)) }) {
			table[0] = append(table[0], string(m))
			for i, row := range r.rows {
				table[i+1] = append(table[i+1], number(row.medians.of(m)))
			}
		}
	}
	fmt.Fprintf(w, "## %s\n\n", title)
	writeTable(w, table[0], table[1:])
	writeTable(w, []string{"measure", "result", "target", "verdict"}, r.verdicts)
}

func writeTable(w io.Writer, header []string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	for _, cells := range append([][]string{header, slices.Repeat([]string{"---"}, len(header))}, rows...) {
		fmt.Fprintf(w, "| %s |\n", strings.Join(cells, " | "))
	}
	fmt.Fprintln(w)
}

// number keeps three significant digits, or every digit before the point.
func number(value float64) string {
	switch {
	case math.IsNaN(value):
		return ""
	case math.Abs(value) >= 100:
		return humanize.Comma(int64(math.Round(value)))
	}
	return strconv.FormatFloat(value, 'g', 3, 64)
}
