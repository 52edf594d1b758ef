package sink

import (
	"fmt"
	"slices"
	"strings"
)

// ownerRow is one row of the owners table.
type ownerRow struct {
	Claim
	// pipeline, applier and generation identify the owner.
	pipeline, applier, generation string
	mode                          Mode
	// named is the table that the owner's flags name. Claim.Table differs if it has joined another's.
	named string
	// statement lists a digest of each SQL text that the owner has run. It is empty in other modes, and for Config.Apply.
	statement                           string
	source, takenFrom, rules, selectors string
	tieScale                            int
	// adopted is true if the table had rows when the owner came.
	adopted bool
	// wrote is true if the owner has a position.
	wrote bool
	// worker is true for a share group. It only changes the wording of errors.
	worker bool
}

func (r *ownerRow) String() string {
	if r.worker {
		return fmt.Sprintf("group %q of pipeline %q", r.applier, r.pipeline)
	}
	return fmt.Sprintf("applier %q of pipeline %q", r.applier, r.pipeline)
}

// filling returns the table that the user knows the owner to fill.
func (r *ownerRow) filling() string {
	if r.mode == Columns {
		return r.named
	}
	return r.Table
}

func (r *ownerRow) sameName(other *ownerRow) bool {
	return r.pipeline == other.pipeline && r.applier == other.applier
}

// continues reports whether two pipelines took over from one consumer group, as a relief and its cure do.
func (r *ownerRow) continues(other *ownerRow) bool {
	return r.takenFrom != "" && r.takenFrom == other.takenFrom && r.source == other.source && r.pipeline != other.pipeline
}

// hasRun reports whether the two owners have ever had the same statement.
func (r *ownerRow) hasRun(other *ownerRow) bool {
	return slices.ContainsFunc(strings.Fields(r.statement), func(digest string) bool { return strings.Contains(other.statement, digest) })
}

// succeeds reports whether r has the other's place: after a reset, or as the same applier of the next pipeline.
// Its statement may then be the same effect in other words.
func (r *ownerRow) succeeds(other *ownerRow) bool {
	return r.sameName(other) && r.source == other.source || r.applier == other.applier && r.continues(other)
}

// collides reports whether two owners would drop or double each other's effects.
func (r *ownerRow) collides(other *ownerRow) bool {
	sameTable := r.Table == other.Table
	switch {
	case r.mode == Jobs:
		return sameTable && r.applier == other.applier // a job's key starts with its group
	case r.mode != Statement || other.mode != Statement:
		return sameTable
	default:
		return sameTable && r.sameName(other) || r.succeeds(other) || r.hasRun(other) && r.source == other.source
	}
}

// request is an owner's wish to fill a table, with what the database has.
type request struct {
	want  ownerRow
	owner *Owner
	share bool
	table *table

	rows []ownerRow
	// exists is true if the wanted table is there, and filled if it has rows that could absorb the owner's events.
	exists, filled bool
}

// find returns the owner's own row, or nil if it has none yet.
func (q *request) find() (*ownerRow, error) {
	want := &q.want
	at := slices.IndexFunc(q.rows, func(r ownerRow) bool {
		if q.owner.ClaimID != "" {
			return r.ID == q.owner.ClaimID
		}
		return r.sameName(want) && r.generation == want.generation && r.named == want.named && r.mode == want.mode && r.rules == want.rules
	})
	switch {
	case at < 0 && q.owner.ClaimID != "":
		return nil, want.vanished("has no record of")
	case at < 0:
		return nil, nil
	case q.rows[at].mode != want.mode || q.rows[at].named != want.named:
		return nil, fmt.Errorf("%v has delivered to table %q with --sql-mode %s, and another would miss those events; give the same", want, q.rows[at].named, q.rows[at].mode)
	}
	return &q.rows[at], nil
}

// vanished refuses a database that lacks what an owner has delivered.
func (r *ownerRow) vanished(lacks string) error {
	startOver := fmt.Sprintf("start over: after a rekey with `orderly reset --applier %s`, and with --source under another --name", r.applier)
	if r.worker {
		startOver = "use another --group"
	}
	return fmt.Errorf("%w: the database %s %v, which has delivered before, so it would miss those events. Give the database that has them, "+
		"or restore a backup of all of it, which is then caught up. Only to fill a database that has none of their effects, %s", ErrVanished, lacks, r, startOver)
}

// decide returns the row for an owner that has none, and the ids of those that it replaces.
func (q *request) decide() (row ownerRow, replaced []string, err error) {
	row = q.want
	row.adopted = q.filled && !q.owner.Unclaimed
	if q.owner.Unclaimed {
		if !q.exists {
			err = row.vanished(fmt.Sprintf("has no table %q of", row.Table))
		}
		return row, nil, err
	}
	var rivals []*ownerRow
	for i := range q.rows {
		switch r := &q.rows[i]; {
		case !row.collides(r):
		case q.leftNothing(r):
			replaced = append(replaced, r.ID)
		default:
			rivals = append(rivals, r)
		}
	}
	for _, rival := range rivals {
		if err := q.mayShare(rival); err != nil {
			return row, nil, err
		}
		row.join(rival)
	}
	switch {
	case len(rivals) > 0 || !q.filled:
	case !q.share:
		err = fmt.Errorf("table %q has rows that %v did not write, which could absorb or block its events. %s", row.filling(), &row, q.waysOn(nil))
	default:
		row.KeyScope = row.pipeline // as in stored format 1, which recorded no owner
	}
	return row, replaced, err
}

// leftNothing reports whether a colliding owner can be forgotten. If it still runs, it stops when it finds that out.
func (q *request) leftNothing(r *ownerRow) bool {
	if r.mode == Statement {
		// Its effects are in other tables, and outlast its deduplication rows.
		return r.sameName(&q.want) && !r.wrote && !q.filled
	}
	return !q.exists || r.sameName(&q.want) && !q.filled
}

func (q *request) mayShare(rival *ownerRow) error {
	want := &q.want
	var obstacle string
	switch {
	case rival.mode != want.mode:
		obstacle = "--sql-mode " + string(rival.mode)
	case rival.rules != want.rules && want.mode.guarded():
		obstacle = "other version rules (" + rival.rules + ")"
	case rival.tieScale > want.tieScale && want.mode.guarded():
		obstacle = "higher ties, which would block this one's events"
	case rival.source == want.source && (rival.selectors != want.selectors || rival.rules != want.rules):
		return fmt.Errorf("table %q was filled by %v with other selectors (%s --versions %s), so its rows cannot tell which events it has. Give those. %s",
			rival.filling(), rival, rival.selectors, rival.rules, q.startAnew(rival))
	case q.share || want.continues(rival) && (want.statement == rival.statement || want.hasRun(rival)):
		return nil
	case rival.sameName(want):
		return fmt.Errorf("table %q was filled by %v before a reset, or on another cluster, or from another file. %s", rival.filling(), rival, q.waysOn(rival))
	case want.mode == Statement && !want.hasRun(rival):
		return fmt.Errorf("%v, whose work this one continues, ran another statement. If this one has the same effect, add --share, "+
			"so that no event gets both. If it has another, give it another --id", rival)
	case want.mode == Statement:
		return fmt.Errorf("%v runs this statement on the same source, so it would run twice for each event. "+
			"To go on from there, and run it once per event, add --share", rival)
	default:
		return fmt.Errorf("table %q is filled by %v. %s", rival.filling(), rival, q.waysOn(rival))
	}
	return fmt.Errorf("table %q is filled by %v with %s; choose another --sql-table", rival.filling(), rival, obstacle)
}

func (q *request) waysOn(rival *ownerRow) string {
	if q.want.mode == Columns && rival == nil {
		return "Add --share to keep them: an order's first event then overwrites the row with its key, however new that is. " + q.startAnew(rival)
	}
	if q.want.mode != Statement {
		return "If its rows are of the same events, read with the same selectors, add --share to keep them. " + q.startAnew(rival)
	}
	return "If its effects are still in the database, and the selectors are the same, add --share: " +
		"the statement then runs only for events that have no deduplication row. " + q.startAnew(rival)
}

func (q *request) startAnew(rival *ownerRow) string {
	if q.want.mode == Columns {
		return "Otherwise choose another --sql-table, or empty this one if nothing needs its rows"
	}
	if q.want.mode != Statement {
		return "Otherwise choose another --sql-table, or drop this one if nothing needs it"
	}
	ways := "Only if all its effects are undone, or are not this statement's, have it run for every event: "
	scope := q.want.Claim
	if rival != nil {
		scope = rival.Claim
		ways += fmt.Sprintf("DELETE FROM %s WHERE id = %s; ", q.table.beside(ownersTable), literal(rival.ID))
	}
	return ways + fmt.Sprintf("DELETE FROM %s WHERE pipeline = %s AND applier = %s", q.table.beside(scope.Table), literal(scope.Pipeline), literal(scope.Applier))
}

func literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

// join makes r use another owner's keys and deduplication rows, so that an event which both deliver counts once.
func (r *ownerRow) join(other *ownerRow) {
	if r.source != other.source {
		return
	}
	r.KeyScope = other.KeyScope
	if r.mode == Statement {
		r.Table, r.Pipeline, r.Applier = other.Table, other.Pipeline, other.Applier
	}
}
