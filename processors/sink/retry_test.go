package sink_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/processors/sink/sinktest"
	"github.com/orderly/orderly/test/testenv"
)

func TestAForeignKeyWhoseParentIsLateCanBeRetried(t *testing.T) {
	onEachEngine(t, func(t *testing.T, db database) {
		db.exec(t, "CREATE TABLE tenants (id varchar(9) PRIMARY KEY)")
		db.exec(t, "CREATE TABLE items (tenant varchar(9), CONSTRAINT has_tenant FOREIGN KEY (tenant) REFERENCES tenants (id))")
		e := sinktest.Order("acme", "o-1", "1")
		var s sink.Sink
		for _, test := range [][2]string{{"23505", reasons.Rejected}, {"23", transient}, {db.pick("has_tenant", "23503", "1452"), transient}, {"23503", transient}} {
			s = open(t, sink.Config{URL: db.url, Statement: "INSERT INTO items VALUES (@tenant)", Retry: []string{test[0]}}, orders)
			wantError(t, s.Write(t.Context(), e), test[1])
		}
		db.exec(t, "INSERT INTO tenants VALUES ('acme')")
		must(t, s.Write(t.Context(), e))
		db.want(t, "SELECT tenant FROM items", "acme")
	})
}

func TestAStatusCanBeRetried(t *testing.T) {
	address := serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnprocessableEntity) })
	wantError(t, post(t, sink.Config{URL: address, Retry: []string{"400", "422"}}), transient, "422")
	wantError(t, post(t, sink.Config{URL: address, Retry: []string{"400"}}), reasons.Rejected, "422")
}

func TestErrorsThatASinkCannotHaveAreRefused(t *testing.T) {
	for url, name := range map[string]string{"https://shop.example/": "23503", "postgres://db/shop": "422", "sqlite:a.db": "has_tenant", "sqlite:b.db": "22001", "postgres://db/a": "2350"} {
		_, err := sink.New(sink.Config{URL: url, Retry: []string{name}})
		wantError(t, err, transient, "--sink-retry", name)
	}
}

func TestAConstraintToRetryMustExist(t *testing.T) {
	s, err := sink.New(sink.Config{URL: testenv.Postgres(t), Retry: []string{"foreign_key_violation"}})
	must(t, err)
	defer s.Close()
	if _, err := s.Open(t.Context(), orders); err == nil || !strings.Contains(err.Error(), "23503") {
		t.Errorf("the start gives %v", err)
	}
}
