package sink

import (
	"bytes"
	"regexp"
	"strconv"
	"strings"
)

const placeholder = "__debezium_unavailable_value"

// unchangedMark matches what Debezium writes for a large value that an update did not change, in each type's JSON.
var unchangedMark = func() *regexp.Regexp {
	const asBytes, asUUID = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==", "b68a35a7-17ad-35b3-af2a-ae46edb4545a"
	text := `"(` + placeholder + "|" + asBytes + "|" + asUUID + `)"`
	member := `\\?"` + placeholder + `\\?"`
	hstore := `"?\{` + member + `: ?` + member + `\}"?`
	// An array of numbers has one for each byte.
	numbers := pluck([]byte(placeholder), func(b byte) string { return strconv.Itoa(int(b)) + `(\.0+)?` })
	return regexp.MustCompile(`^(` + text + `|\[` + text + `\]|` + hstore + `|\[` + strings.Join(numbers, ", ?") + `\])$`)
}()

// isUnchanged reports whether a JSON value is that mark. Most values are told apart by their first bytes.
func isUnchanged(raw []byte) bool {
	if len(raw) < len(placeholder) {
		return false
	}
	switch start := bytes.TrimLeft(raw[:8], `["{\`); string(start[:min(len(start), 2)]) {
	case "__", "X1", "b6", "95":
		return unchangedMark.Match(raw)
	}
	return false
}
