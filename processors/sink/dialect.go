package sink

import (
	"regexp"
	"strconv"
	"strings"
)

// dialect is an engine's words for what a sink needs.
type dialect struct {
	text, integer, json, bytes, time, now string
	// indexed is the type of text that a key can have, with %d for its most bytes. It is empty if any text will do.
	indexed string
	// bytewise is the clause that makes such text compare by its bytes.
	bytewise string
	// serial makes an integer column count the inserted rows, and eventKey makes the key beside it unique.
	serial, eventKey string
	// tableOptions end a table's definition. roomy is added for one whose rows are often updated, to keep them in their pages.
	tableOptions, roomy string
	// maxName is the most bytes that the engine keeps of a name.
	maxName int
	// nameQuote stands on both sides of a name.
	nameQuote string
	// timeLayout writes a time in UTC.
	timeLayout string
	// token matches the next word, string or comment of a statement.
	token *regexp.Regexp
	// mysql is true for an engine with positional parameters, and with neither ON CONFLICT nor RETURNING.
	mysql bool
}

func (d dialect) quote(parts ...string) string {
	return strings.Join(pluck(parts, func(part string) string {
		return d.nameQuote + strings.ReplaceAll(part, d.nameQuote, d.nameQuote+d.nameQuote) + d.nameQuote
	}), ".")
}

// keyKind returns the type of a key's column that must take size bytes.
func (d dialect) keyKind(size int) string {
	if d.indexed == "" {
		return d.text
	}
	return strings.Replace(d.indexed, "%d", strconv.Itoa(size), 1)
}

// param returns the placeholder of a statement's nth value. For MySQL's sake they must stand in order.
func (d dialect) param(n int) string {
	if d.mysql {
		return "?"
	}
	return "$" + strconv.Itoa(n)
}

// params returns a list of n placeholders, from the first on.
func (d dialect) params(first, n int) string {
	list := make([]string, n)
	for i := range list {
		list[i] = d.param(first + i)
	}
	return strings.Join(list, ", ")
}

// tuples returns rows of placeholders, as VALUES and IN take them.
func (d dialect) tuples(rows, width int) string {
	list := make([]string, rows)
	for i := range list {
		list[i] = "(" + d.params(i*width+1, width) + ")"
	}
	return strings.Join(list, ", ")
}

// equal returns the condition that the columns have a statement's values, in order.
func (d dialect) equal(columns ...string) string {
	list := make([]string, len(columns))
	for i, name := range columns {
		list[i] = name + " = " + d.param(i+1)
	}
	return strings.Join(list, " AND ")
}
