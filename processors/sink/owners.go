package sink

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/orderly/orderly/internal/versions"
)

// No pipeline's default table has two underscores there, since a name starts with a letter or digit.
const (
	ownersTable    = "orderly__owners"
	positionsTable = "orderly__positions"
)

// ownerColumns are in the order of [ownerRow.fields].
var ownerColumns = []string{
	"id", "pipeline", "applier", "generation", "source", "taken_from", "named_table", "mode", "statement", "rules", "selectors",
	"key_scope", "row_table", "row_pipeline", "row_applier", "tie_scale", "adopted",
}

func (r *ownerRow) fields() []any {
	return []any{
		&r.ID, &r.pipeline, &r.applier, &r.generation, &r.source, &r.takenFrom, &r.named, (*string)(&r.mode), &r.statement, &r.rules, &r.selectors,
		&r.KeyScope, &r.Table, &r.Pipeline, &r.Applier, &r.tieScale, &r.adopted,
	}
}

// records returns the owners and positions tables, which lie in the schema of the sink's own.
func (s *sqlSink) records() []*table {
	d := s.engine.dialect()
	owners := s.table.beside(ownersTable)
	owners.key = "PRIMARY KEY (id)"
	for _, name := range ownerColumns {
		owners.columns = append(owners.columns, column{name: name, kind: d.text, options: "NOT NULL"})
	}
	last := len(ownerColumns) - 1
	owners.columns[last-1].kind, owners.columns[last].kind = d.integer, "boolean"
	owners.columns[0].kind = d.keyKind(nameBytes)
	positions := s.table.beside(positionsTable)
	positions.key, positions.columns = "PRIMARY KEY (owner, part)", []column{
		{name: "owner", kind: d.keyKind(nameBytes), options: "NOT NULL"},
		{name: "part", kind: d.keyKind(keyBytes), options: "NOT NULL"},
		{name: "writes", kind: d.integer, options: "NOT NULL"},
		{name: "safe", kind: d.integer, options: "NOT NULL"},
	}
	return []*table{owners, positions}
}

func (*postgres) lockOwners(ctx context.Context, tx *sql.Tx) error {
	_, err := tx.ExecContext(ctx, "SELECT pg_advisory_xact_lock(hashtext('"+ownersTable+"'))")
	return err
}

// Every transaction has the file's one write lock.
func (*sqliteFile) lockOwners(context.Context, *sql.Tx) error { return nil }

func (s *sqlSink) exists(ctx context.Context, tx *sql.Tx, t *table) (bool, error) {
	found, err := s.columns(ctx, tx, t)
	return len(found) > 0, err
}

// claimTable finds or makes the owner's row, and points the sink at the rows that it names.
func (s *sqlSink) claimTable(ctx context.Context, tx *sql.Tx) error {
	if err := s.engine.lockOwners(ctx, tx); err != nil {
		return err
	}
	if err := s.createRecords(ctx, tx); err != nil {
		return err
	}
	q := &request{want: s.wanted(), owner: s.table.stream.Owner, share: s.config.Share, table: s.table}
	var err error
	if q.rows, err = s.owners(ctx, tx); err != nil {
		return err
	}
	own, err := q.find()
	if err != nil {
		return misconfigured(err)
	}
	if own == nil {
		err = s.addOwner(ctx, tx, q)
	} else {
		err = s.renewOwner(ctx, tx, q, own)
	}
	s.table.use(s.claim.Claim)
	s.sharers = slices.DeleteFunc(q.rows, func(r ownerRow) bool {
		return r.ID == s.claim.ID || !r.wrote || r.source != s.claim.source || r.Table != s.claim.Table || !s.claim.collides(&r)
	})
	return err
}

func (s *sqlSink) createRecords(ctx context.Context, tx *sql.Tx) error {
	records := s.records()
	for _, t := range records {
		exists, err := s.exists(ctx, tx, t)
		if err != nil {
			return err
		} else if exists {
			continue
		}
		if err := s.engine.create(ctx, tx, t); err != nil {
			return fmt.Errorf("create the table: %w; correct --sql-table or the user's rights, or run this and grant SELECT, INSERT, UPDATE and DELETE on both: %s; %s",
				err, records[0].definition(), records[1].definition())
		}
	}
	return nil
}

// use points a table at a claim's rows.
func (t *table) use(claim Claim) {
	if claim.ID != "" {
		t.name, t.stream.Pipeline, t.stream.Applier = t.named(claim.Table), claim.Pipeline, claim.Applier
	}
}

func (s *sqlSink) wanted() ownerRow {
	stream, name := s.table.stream, s.table.name[len(s.table.name)-1]
	owner := stream.Owner
	row := ownerRow{
		Claim:    Claim{ID: rand.Text(), KeyScope: owner.KeyScope, Table: name, Pipeline: stream.Pipeline, Applier: stream.Applier},
		pipeline: stream.Pipeline, applier: stream.Applier, generation: owner.Generation, mode: s.config.Mode, named: s.table.label(),
		source: owner.Source, takenFrom: owner.TakenFrom, rules: owner.Rules, selectors: owner.Selectors, tieScale: owner.TieScale, worker: stream.Jobs,
	}
	if s.config.Statement != "" {
		row.statement = digest(strings.ToLower(strings.Trim(strings.Join(strings.Fields(s.config.Statement), ""), ";")))
	}
	return row
}

func (s *sqlSink) owners(ctx context.Context, tx *sql.Tx) (owners []ownerRow, err error) {
	rows, err := tx.QueryContext(ctx, fmt.Sprintf("SELECT %s, EXISTS (SELECT 1 FROM %s WHERE owner = id) FROM %s ORDER BY id",
		strings.Join(ownerColumns, ", "), s.table.beside(positionsTable), s.table.beside(ownersTable)))
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", ownersTable, err)
	}
	defer rows.Close()
	for rows.Next() {
		row := ownerRow{worker: s.table.stream.Jobs}
		if err := rows.Scan(append(row.fields(), &row.wrote)...); err != nil {
			return nil, err
		}
		owners = append(owners, row)
	}
	return owners, rows.Err()
}

// renewOwner checks that a returning owner's table is still there, and records its present statement and selectors.
func (s *sqlSink) renewOwner(ctx context.Context, tx *sql.Tx, q *request, own *ownerRow) error {
	exists, err := s.exists(ctx, tx, s.table.beside(own.Table))
	if err != nil {
		return err
	}
	// The rows of the other modes come back with their events. A statement's effects would double.
	if !exists && (q.owner.ClaimID != "" || own.mode == Statement && own.wrote) {
		return misconfigured(own.vanished(fmt.Sprintf("has no table %q of", own.Table)))
	}
	if own.mode == Columns && exists && q.owner.ClaimID == "" {
		if err := s.forgetIfEmptied(ctx, tx); err != nil {
			return err
		}
	}
	s.claim = *own
	if !strings.Contains(own.statement, q.want.statement) {
		s.claim.statement = strings.TrimSpace(own.statement + " " + q.want.statement)
	}
	s.claim.selectors = q.want.selectors // a place may have been added to one
	if s.claim != *own {
		d := s.table.dialect
		_, err = tx.ExecContext(ctx, fmt.Sprintf("UPDATE %s SET statement = %s, selectors = %s WHERE id = %s", s.table.beside(ownersTable), d.param(1), d.param(2), d.param(3)),
			s.claim.statement, s.claim.selectors, own.ID)
	}
	return err
}

func (s *sqlSink) addOwner(ctx context.Context, tx *sql.Tx, q *request) error {
	found, err := s.columns(ctx, tx, s.table)
	if err != nil {
		return err
	}
	q.exists = len(found) > 0
	if s.config.Mode == Columns {
		if q.exists, q.filled, err = s.lookAtTarget(ctx, tx, q.exists); err != nil {
			return err
		}
	} else if q.exists {
		if err := s.table.matches(found); err != nil {
			return misconfigured(s.table.wrongShape(err))
		}
		if q.filled, err = s.filled(ctx, tx); err != nil {
			return err
		}
	}
	row, replaced, err := q.decide()
	if err != nil {
		return misconfigured(err)
	}
	for _, id := range replaced {
		for _, from := range [][2]string{{positionsTable, "owner"}, {ownersTable, "id"}} {
			if _, err := tx.ExecContext(ctx, fmt.Sprintf("DELETE FROM %s WHERE %s", s.table.beside(from[0]), s.table.dialect.equal(from[1])), id); err != nil {
				return fmt.Errorf("remove a former owner: %w", err)
			}
		}
	}
	s.claim = row
	alone := !slices.ContainsFunc(q.rows, func(r ownerRow) bool { return row.collides(&r) && !slices.Contains(replaced, r.ID) })
	if row.mode == Columns && len(found) > 0 && !q.filled && alone {
		if err := s.forgetVersions(ctx, tx); err != nil {
			return err
		}
	}
	if row.mode.guarded() && q.exists && slices.ContainsFunc(q.rows, func(r ownerRow) bool { return row.collides(&r) && row.continues(&r) }) {
		if err := s.dropEras(ctx, tx); err != nil {
			return err
		}
	}
	_, err = tx.ExecContext(ctx, fmt.Sprintf("INSERT INTO %s (%s) VALUES (%s)",
		s.table.beside(ownersTable), strings.Join(ownerColumns, ", "), s.table.dialect.params(1, len(ownerColumns))), row.fields()...)
	if err != nil {
		return fmt.Errorf("write to %s: %w", ownersTable, err)
	}
	return nil
}

// dropEras gives the rows of orders whose version was lowered a plain rank. The pipeline that goes on from here knows
// nothing of the lowering, so its ranks would never pass theirs.
func (s *sqlSink) dropEras(ctx context.Context, tx *sql.Tx) error {
	_, err := tx.ExecContext(ctx, fmt.Sprintf("UPDATE %s SET version_rank = substr(version_rank, %d) WHERE version_rank LIKE '%s%%'",
		s.table, len(versions.EraMark)+versions.EraDigits+1, versions.EraMark))
	return err
}

// filled reports whether the table has rows that could absorb the owner's events.
func (s *sqlSink) filled(ctx context.Context, tx *sql.Tx) (filled bool, err error) {
	var where string
	var values []any
	switch stream := s.table.stream; s.config.Mode {
	case Statement:
		where, values = " WHERE "+s.table.dialect.equal("pipeline", "applier"), []any{stream.Pipeline, stream.Applier}
	case Jobs:
		where, values = " WHERE "+s.table.dialect.equal("work_group"), []any{stream.Applier}
	}
	err = tx.QueryRowContext(ctx, "SELECT EXISTS (SELECT 1 FROM "+s.table.String()+where+")", values...).Scan(&filled)
	return filled, err
}

func (s *sqlSink) Claim() Claim { return s.claim.Claim }

func (s *sqlSink) Sharers() (sharers []Sharer) {
	for _, row := range s.sharers {
		view := *s
		view.claim = row
		sharers = append(sharers, Sharer{row.pipeline, row.applier, &view})
	}
	return sharers
}
