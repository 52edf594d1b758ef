package envelopes

import (
	"bytes"
	"slices"
	"strings"

	"github.com/orderly/orderly/internal/selectors"
	"github.com/orderly/orderly/state/order"
)

const (
	canalType = iota
	canalDDL
	canalDatabase
	canalTable
	canalTime
	canalKey
	canalRow
	canalSecondRow
	canalOld
	canalCommit
)

var canal = &Format{
	Name: "canal", HasTenant: true, Versions: order.Increasing, Type: "type", Changes: true,
	Row: "data.0.*", Deleted: "data.0.*", Creates: []string{"INSERT"}, Deletes: []string{"DELETE"},
	read: readCanal,
	places: []string{
		canalType: "type", canalDDL: "isDdl", canalDatabase: "database", canalTable: "table", canalTime: "es", canalKey: "pkNames",
		canalRow: "data.0", canalSecondRow: "data.1", canalOld: "old.0", canalCommit: "_tidb.commitTs",
	},
}

func readCanal(m *message, c *Change) *selectors.Refusal {
	kind := string(m.text(canalType))
	switch {
	case m.raw[canalTime] == nil || kind == "" || m.raw[canalDDL] == nil && m.raw[canalRow] == nil:
		return m.foreign(`"type", "es" and "data"`)
	case kind == "TRUNCATE":
		return truncation()
	case m.raw[canalRow] == nil && !slices.Contains([]string{"INSERT", "UPDATE", "DELETE"}, kind):
		return noRow("a statement")
	}
	c.Tenant, c.Table, c.Version = m.text(canalDatabase), m.text(canalTable), first(m.text(canalCommit), m.text(canalTime))
	if m.raw[canalSecondRow] != nil {
		return refuse(severalRows, "this Canal message has several rows, and an event belongs to one order; produce a message for each row, and discard this entry")
	}
	var names []string
	for _, name := range elements(m.raw[canalKey]) {
		names = append(names, string(name))
	}
	// The fields id and ts count Canal's batches and tell its time, so they differ in a replay.
	c.ID, c.Marks = digest(c.Table, m.raw[canalType], c.Version, m.raw[canalRow], m.raw[canalOld]), order.Inferred
	return c.readKey(names, m.raw[canalRow], m.raw[canalOld])
}

// readKey finds the row's id. Without the names of the key's columns, it is the column id.
func (c *Change) readKey(names []string, row, old []byte) *selectors.Refusal {
	if len(names) == 0 {
		names = []string{"id"}
	}
	now, before := members(row), members(old)
	var refusal *selectors.Refusal
	for _, name := range names {
		value := text(find(now, name))
		if was := text(find(before, name)); was != nil && !bytes.Equal(was, value) {
			refusal = refuse(keyChanged, "this update changes the key column %.60q, so it ends one order and begins another; "+
				"produce a delete and an insert, and discard this entry", name)
		}
		c.Key = append(c.Key, value)
	}
	c.setRow(c.Key...)
	return refusal
}

const (
	maxwellType = iota
	maxwellDatabase
	maxwellTable
	maxwellTime
	maxwellPosition
	maxwellTransaction
	maxwellOffset
	maxwellCommit
	maxwellKey
	maxwellRow
	maxwellOld
)

var maxwell = &Format{
	Name: "maxwell", HasTenant: true, Versions: order.Increasing, Type: "type", Changes: true, ReadsKey: true,
	Row: "data.*", Deleted: "data.*", Creates: []string{"insert"}, Deletes: []string{"delete"},
	read: readMaxwell,
	places: []string{
		maxwellType: "type", maxwellDatabase: "database", maxwellTable: "table", maxwellTime: "ts", maxwellPosition: "position",
		maxwellTransaction: "xid", maxwellOffset: "xoffset", maxwellCommit: "commit", maxwellKey: "primary_key_columns",
		maxwellRow: "data", maxwellOld: "old",
	},
}

func readMaxwell(m *message, c *Change) *selectors.Refusal {
	kind := string(m.text(maxwellType))
	switch {
	case m.raw[maxwellDatabase] == nil || m.raw[maxwellTime] == nil:
		return m.foreign(`"database" and "ts"`)
	case kind == "bootstrap-start", kind == "bootstrap-complete":
		return noRow("a mark of a bootstrap")
	case strings.HasPrefix(kind, "table-"), strings.HasPrefix(kind, "database-"):
		return noRow("a statement")
	case !slices.Contains([]string{"insert", "update", "delete", "bootstrap-insert"}, kind):
		return m.foreign(`"type" of insert, update or delete`)
	}
	key, refusal := m.key()
	if refusal != nil {
		return refusal
	}
	c.Tenant, c.Table = m.text(maxwellDatabase), m.text(maxwellTable)
	file, offset, _ := bytes.Cut(m.text(maxwellPosition), []byte{':'})
	c.Version = binlog(file, offset)
	switch {
	case kind == "bootstrap-insert":
		c.Marks = order.Snapshot | order.Overlapping
	case m.raw[maxwellTransaction] == nil || m.raw[maxwellOffset] == nil && m.raw[maxwellCommit] == nil:
		c.Marks = order.Inferred
	}
	if c.Version == nil {
		// The time is that of the statement's start, which may be before a bootstrap that did not see it.
		c.Version, c.Marks = m.text(maxwellTime), c.Marks|order.Overlapping
	}
	c.ID = digest(c.Table, m.raw[maxwellType], m.raw[maxwellTime], m.raw[maxwellTransaction], m.raw[maxwellOffset], m.raw[maxwellCommit],
		m.raw[maxwellRow], m.raw[maxwellOld])
	return c.readKey(maxwellKeyNames(key, m.raw[maxwellKey]), m.raw[maxwellRow], m.raw[maxwellOld])
}

// maxwellKeyNames finds the key's columns in the value, or in a key such as {"database":"a","table":"b","pk.id":1}.
func maxwellKeyNames(key, listed []byte) (names []string) {
	for _, name := range elements(listed) {
		names = append(names, string(name))
	}
	if names != nil {
		return names
	}
	for _, field := range members(key) {
		if name, ok := strings.CutPrefix(field.name, "pk."); ok {
			names = append(names, name)
		}
	}
	return names
}
