package sink

import (
	"cmp"
	"errors"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/orderly/orderly/pipeline/fault"
	"github.com/orderly/orderly/state/order"
	"github.com/orderly/orderly/test/testenv"
)

// site is an empty database that owners claim.
type site struct {
	*testing.T
	url string
}

func eachSite(t *testing.T, test func(s site)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) { test(site{t, "sqlite:" + filepath.Join(t.TempDir(), "db")}) })
	t.Run("postgres", func(t *testing.T) { test(site{t, testenv.Postgres(t)}) })
	t.Run("mysql", func(t *testing.T) { test(site{t, testenv.MySQL(t)}) })
}

// open claims the database for "PIPELINE/APPLIER".
func (s site) open(name string, config Config, owner Owner) (Tracked, error) {
	config.URL = s.url
	built, err := New(config)
	if err != nil {
		s.Fatal(err)
	}
	s.Cleanup(func() { _ = built.Close() })
	pipeline, applier, _ := strings.Cut(name, "/")
	owner.KeyScope = name
	_, err = built.Open(s.Context(), Stream{Pipeline: pipeline, Applier: applier, IntegerVersions: true, JSON: true, Owner: &owner})
	return built.(Tracked), err
}

// fill claims the database and writes one event.
func (s site) fill(name string, config Config, owner Owner) Tracked {
	s.Helper()
	tracked, err := s.open(name, config, owner)
	if err == nil {
		_, err = tracked.WriteAt(s.Context(), keyed(tracked.Claim().KeyScope), map[string]Position{"0": {}})
	}
	if err != nil {
		s.Fatal(err)
	}
	return tracked
}

func (s site) refuses(name string, config Config, owner Owner, want string) string {
	s.Helper()
	_, err := s.open(name, config, owner)
	if _, permanent := fault.Reason(err); !permanent || !strings.Contains(err.Error(), want) {
		s.Fatalf("%s: got %v, want a refusal with %q", name, err, want)
	}
	return err.Error()
}

func (s site) run(statement string) (first int) {
	s.Helper()
	built, _ := New(Config{URL: s.url})
	db, err := built.(*sqlSink).engine.pool()
	if err != nil {
		s.Fatal(err)
	}
	defer db.Close()
	if strings.HasPrefix(statement, "SELECT") {
		err = db.QueryRow(statement).Scan(&first)
	} else {
		for one := range strings.SplitSeq(statement, "; ") {
			_, errOne := db.Exec(one)
			err = errors.Join(err, errOne)
		}
	}
	if err != nil {
		s.Fatal(err)
	}
	return first
}

func keyed(key string) []Event {
	return []Event{{Tenant: "acme", Order: "o1", Version: "1", Rank: "1", Key: key, Origin: "t/0/0", Payload: []byte(`{}`)}}
}

func TestATableHasOneOwnerUnlessItIsShared(t *testing.T) {
	eachSite(t, func(s site) {
		table, shared := Config{Table: "t"}, Config{Table: "t", Share: true}
		claim := s.fill("a/main", table, Owner{Generation: "1", TakenFrom: "g", TieScale: 1}).Claim()
		if again := s.fill("a/main", table, Owner{Generation: "1", ClaimID: claim.ID}).Claim(); again != claim {
			s.Fatalf("a restart has claim %v, want %v", again, claim)
		}
		s.refuses("b/main", table, Owner{}, `filled by applier "main" of pipeline "a"`)
		s.refuses("a/two", table, Owner{TakenFrom: "g", TieScale: 1}, "--share")
		s.refuses("a/main", table, Owner{Generation: "2", TieScale: 1}, "before a reset")
		s.refuses("b/main", shared, Owner{Rules: "arrival"}, "other version rules")
		s.refuses("b/main", shared, Owner{}, "higher ties")
		s.refuses("a/main", Config{Table: "u"}, Owner{ClaimID: claim.ID}, "would miss those events")
		s.fill("cure/main", table, Owner{TakenFrom: "g", TieScale: 2})
		s.fill("b/main", shared, Owner{TieScale: 2})
	})
}

func TestAVanishedDestinationIsRefused(t *testing.T) {
	eachSite(t, func(s site) {
		s.refuses("a/main", Config{}, Owner{ClaimID: "elsewhere"}, "has no record of")
		s.refuses("a/main", Config{}, Owner{Unclaimed: true}, "has no table")
		first := s.fill("a/main", Config{}, Owner{Generation: "1"})
		s.run("DROP TABLE orderly_a")
		if _, err := first.Positions(s.Context()); !errors.Is(err, ErrVanished) {
			s.Fatalf("without its table: %v", err)
		}
		s.refuses("a/main", Config{}, Owner{ClaimID: first.Claim().ID}, "has no table")
		s.fill("a/main", Config{}, Owner{Generation: "2"})
		if _, err := first.Positions(s.Context()); !errors.Is(err, ErrVanished) {
			s.Fatalf("after a new owner came: %v", err)
		}
	})
}

func TestRowsWithNoOwnerAreAdoptedOnlyByTheirWriter(t *testing.T) {
	eachSite(t, func(s site) {
		s.fill("a/main", Config{}, Owner{})
		s.run("DROP TABLE " + ownersTable)
		s.refuses("a/main", Config{}, Owner{}, "did not write")
		s.fill("a/main", Config{}, Owner{Unclaimed: true})
	})
}

func TestAStatementRunsOncePerEventWhoeverDeliversIt(t *testing.T) {
	eachSite(t, func(s site) {
		s.run("CREATE TABLE a (o text); CREATE TABLE b (o text)")
		statement := Config{Statement: "INSERT INTO a VALUES (@order)"}
		s.fill("relief/main", statement, Owner{Source: "s", TakenFrom: "g"})
		s.fill("relief/other", Config{Statement: "INSERT INTO b VALUES (@order)"}, Owner{Source: "s", TakenFrom: "g"})
		s.refuses("relief/twin", statement, Owner{Source: "s", TakenFrom: "g"}, "twice for each event")
		s.fill("cure/main", statement, Owner{Source: "s", TakenFrom: "g"})
		if a, b := s.run("SELECT count(*) FROM a"), s.run("SELECT count(*) FROM b"); a != 1 || b != 1 {
			s.Fatalf("the statements ran %d and %d times", a, b)
		}
	})
}

func TestTheAdviceAfterAResetWorks(t *testing.T) {
	eachSite(t, func(s site) {
		s.run("CREATE TABLE a (o text)")
		statement := Config{Statement: "INSERT INTO a VALUES (@order)"}
		s.fill("p/main", statement, Owner{Generation: "1"})
		s.run("DELETE FROM orderly_p_applied") // pruned, which does not undo the effects
		refusal := s.refuses("p/main", statement, Owner{Generation: "2"}, "before a reset")
		_, advice, _ := strings.Cut(refusal, "have it run for every event: ")
		s.run("DELETE FROM a; " + advice)
		s.fill("p/main", statement, Owner{Generation: "2"})
		statement.Share = true
		s.fill("p/main", statement, Owner{Generation: "3"})
		if n := s.run("SELECT count(*) FROM a"); n != 1 {
			s.Fatalf("the statement ran %d times", n)
		}
	})
}

func TestADatabaseThatLostAWriteTakesNoMore(t *testing.T) {
	eachSite(t, func(s site) {
		s.run("CREATE TABLE a (o text CHECK (o <> 'bad'))")
		tracked := s.fill("p/main", Config{Statement: "INSERT INTO a VALUES (@order)"}, Owner{})
		bad := keyed("bad")
		bad[0].Order = "bad"
		for _, batch := range [][]Event{keyed("good"), bad} {
			_, err := tracked.WriteAt(s.Context(), batch, map[string]Position{"0": {Writes: 2, Safe: 9}, "1": {}})
			if _, permanent := fault.Reason(err); permanent || !errors.Is(err, ErrBehind) {
				s.Fatalf("order %s: %v", batch[0].Order, err)
			}
		}
		if err := tracked.Refill(s.Context(), keyed("late"), "0", 5, Position{Safe: 9}); !errors.Is(err, ErrBehind) {
			s.Fatalf("a refill that leaves a hole: %v", err)
		}
		if err := tracked.Refill(s.Context(), keyed("lost"), "0", 0, Position{Writes: 2, Safe: 5}); err != nil {
			s.Fatal(err)
		}
		writes, err := tracked.WriteAt(s.Context(), keyed("good"), map[string]Position{"0": {Writes: 2, Safe: 9}})
		positions, _ := tracked.Positions(s.Context())
		if n := s.run("SELECT count(*) FROM a"); err != nil || n != 3 || writes["0"] != 3 || len(positions) != 1 || positions["0"] != (Position{3, 9}) {
			s.Fatalf("%d rows, writes %v, positions %v: %v", n, writes, positions, err)
		}
	})
}

func TestACureGoesOnFromARowWhoseVersionWasLowered(t *testing.T) {
	eachSite(t, func(s site) {
		for i, name := range []string{"relief/main", "cure/main"} {
			tracked, err := s.open(name, Config{Table: "t"}, Owner{TakenFrom: "g"})
			batch := keyed(name)
			batch[0].Version = strconv.Itoa(101 + i)
			batch[0].Rank = order.Increasing.RankIn(int64(1-i), []byte(batch[0].Version))
			if err = cmp.Or(err, tracked.Write(s.Context(), batch)); err != nil {
				s.Fatal(err)
			}
		}
		if version := s.run("SELECT version FROM t"); version != 102 {
			s.Errorf("the row stays at version %d", version)
		}
	})
}

func TestTheUsersTableHasOneOwnerAndCanBeFilledAnew(t *testing.T) {
	eachSite(t, func(s site) {
		s.run("CREATE TABLE t (id varchar(9) PRIMARY KEY); INSERT INTO t VALUES ('old')")
		mapped := Config{Table: "t", Mapping: Mapping{Columns: []string{"id=@order"}}}
		shared := mapped
		shared.Share = true
		s.refuses("a/main", mapped, Owner{Generation: "1"}, `table "t" has rows`)
		first := s.fill("a/main", shared, Owner{Generation: "1"})
		s.refuses("b/main", mapped, Owner{}, `table "t" is filled by`)
		s.refuses("a/main", mapped, Owner{Generation: "2"}, "before a reset")
		// The versions of rows that are gone must not absorb the events that are to bring them back.
		for _, next := range []struct{ name, generation string }{{"a/main", "1"}, {"a/main", "2"}, {"b/main", "3"}} {
			s.run("DELETE FROM t")
			s.fill(next.name, mapped, Owner{Generation: next.generation})
			if n := s.run("SELECT count(*) FROM t"); n != 1 {
				s.Errorf("%v left %d rows", next, n)
			}
		}
		last := s.fill("b/main", mapped, Owner{Generation: "3"})
		s.run("DROP TABLE t")
		for _, owner := range []Tracked{first, last} {
			if _, err := owner.Positions(s.Context()); !errors.Is(err, ErrVanished) {
				s.Errorf("without its table: %v", err)
			}
		}
	})
}
