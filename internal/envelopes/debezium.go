package envelopes

import (
	"bytes"
	"slices"

	"github.com/orderly/orderly/internal/selectors"
	"github.com/orderly/orderly/internal/versions"
	"github.com/orderly/orderly/state/order"
)

const (
	dbzOp = iota
	dbzBefore
	dbzAfter
	dbzUpdate
	dbzSent
	dbzID
	dbzDocumentID
	dbzDatabase
	dbzSchema
	dbzTable
	dbzCollection
	dbzSnapshot
	dbzTime
	dbzLSN
	dbzSequence
	dbzFile
	dbzPos
	dbzRow
	dbzOrd
	dbzOther
)

var debezium = &Format{
	Name: "debezium", HasTenant: true, Versions: order.Increasing, Type: wrapped("op"), Changes: true, ReadsKey: true,
	Row: wrapped("after.*"), Deleted: wrapped("before.*"), Creates: []string{"c"}, Deletes: []string{"d"},
	read: readDebezium,
	places: []string{
		dbzOp: wrapped("op"), dbzBefore: wrapped("before"), dbzAfter: wrapped("after"), dbzUpdate: wrapped("updateDescription", "patch"),
		dbzSent: wrapped("ts_ms"), dbzID: wrapped("after.id", "before.id"), dbzDocumentID: wrapped("after._id", "before._id", "filter._id"),
		dbzDatabase: wrapped("source.db", "source.name"), dbzSchema: wrapped("source.schema"), dbzCollection: wrapped("source.collection"),
		dbzTable: wrapped("source.table"), dbzSnapshot: wrapped("source.snapshot"), dbzTime: wrapped("source.ts_ms"),
		dbzLSN: wrapped("source.lsn"), dbzSequence: wrapped("source.sequence"),
		dbzFile: wrapped("source.file"), dbzPos: wrapped("source.pos"), dbzRow: wrapped("source.row"), dbzOrd: wrapped("source.ord"),
		dbzOther: wrapped("source.change_lsn", "source.scn"),
	},
}

func readDebezium(m *message, c *Change) *selectors.Refusal {
	op := string(m.text(dbzOp))
	switch op {
	case "c", "r", "u", "d":
	case "t":
		return truncation()
	case "m":
		return noRow("a logical decoding message")
	default:
		return m.foreign(`"op" of c, r, u or d`)
	}
	if first(m.raw[dbzDatabase], m.raw[dbzTime], m.raw[dbzLSN], m.raw[dbzFile]) == nil {
		return m.foreign(`"source"`)
	}
	key, refusal := m.key()
	if refusal != nil {
		return refusal
	}
	columns := members(unwrap(key))
	c.Table = first(m.text(dbzTable), m.text(dbzCollection))
	if m.raw[dbzCollection] != nil || m.raw[dbzOrd] != nil {
		c.setRow(documentID(first(text(find(columns, "id")), m.raw[dbzDocumentID])))
	} else {
		c.readPrimaryKey(columns, m.text(dbzID), first(m.raw[dbzAfter], m.raw[dbzBefore]))
	}
	c.Tenant = first(m.text(dbzDatabase), []byte("default"))
	if schema := m.text(dbzSchema); schema != nil && string(schema) != "public" {
		c.Tenant = Join(c.Tenant, schema)
	}
	c.Partial = op == "d" && m.raw[dbzLSN] != nil
	c.Version = first(m.text(dbzLSN), binlog(m.text(dbzFile), m.text(dbzPos)), position(m.text(dbzTime), m.text(dbzOrd)))

	// A replay has another ts_ms, and after an upgrade another source.version. The images tell apart the changes
	// at one position, as those of a COPY are.
	place := slices.Concat(c.Version, []byte{' '}, m.raw[dbzRow])
	switch snapshot := string(m.text(dbzSnapshot)); {
	case op == "r" || snapshot != "" && snapshot != "false":
		c.Marks = order.Snapshot
		if c.Version == nil || snapshot == "incremental" {
			// It is read when it is sent, so it is never a replay.
			c.Marks |= order.Overlapping
			c.Version = first(c.Version, lastOf(m.text(dbzSequence)), []byte("0"))
			place = slices.Concat(m.raw[dbzTime], []byte{' '}, m.raw[dbzSent])
		}
	case c.Version == nil:
		c.Marks, place = order.Inferred, first(m.raw[dbzOther], m.raw[dbzTime])
	case overlaps(m.text(dbzSequence), c.Version):
		c.Marks = order.Overlapping
	}
	c.ID = digest(c.Table, place, m.raw[dbzOp], m.raw[dbzBefore], m.raw[dbzAfter], m.raw[dbzUpdate])
	return nil
}

// readPrimaryKey takes a row's id from the record's key. A key that lacks the row's id column has been chosen to place
// the record, as by message.key.columns, and a file has no keys.
func (c *Change) readPrimaryKey(columns []member, id, row []byte) {
	for _, column := range columns {
		c.Key = append(c.Key, text(column.raw))
	}
	switch {
	case find(columns, "id") != nil:
		c.setRow(c.Key...)
	case id != nil:
		c.setRow(id)
	case bytes.Contains(row, []byte(`"id"`)) && find(members(row), "id") != nil:
		// The row's other changes go by the column that this one has as null, so the key would make it another order.
	default:
		c.setRow(c.Key...)
	}
}

// documentID spells an _id in MongoDB's extended JSON the same in a key and in a document.
func documentID(raw []byte) []byte {
	if list := members(raw); len(list) == 1 && bytes.HasPrefix([]byte(list[0].name), []byte("$")) {
		raw = list[0].raw
	}
	return text(raw)
}

// Postgres's source.sequence is the LSN of the last commit before the change's own, and then the change's LSN.
func lastOf(sequence []byte) []byte {
	if lsns := elements(sequence); len(lsns) == 2 && isNumber(lsns[1]) {
		return lsns[1]
	}
	return nil
}

// overlaps reports whether a change may have been made before a snapshot, and committed after it.
func overlaps(sequence, lsn []byte) bool {
	lsns := elements(sequence)
	return len(lsns) == 2 && (lsns[0] == nil || versions.Compare(lsns[0], lsn) > 0)
}

// Outbox is what Debezium's outbox event router writes: the aggregate's id as the key, and the event's as a header.
var Outbox = &Format{
	Name: "debezium-outbox", Versions: order.Arrival, Type: "@header:type,@header:eventType," + wrapped("type", "eventType"),
	read: func(m *message, c *Change) *selectors.Refusal {
		key, refusal := m.key()
		c.Order, c.ID = text(unwrap(key)), text(unwrap(m.Header("id")))
		if c.ID == nil {
			return m.foreign(`header "id"`)
		}
		return refusal
	},
}
