package faults

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/test/servers"
	"github.com/orderly/orderly/test/testenv"
)

// chaos is a scene with the means to break it. Brokers and database are nil on the embedded broker.
type chaos struct {
	*scene
	random   *rand.Rand
	brokers  *servers.Kafka
	database *servers.Failover
	links    map[*instance]*proxy
}

type fault struct {
	name string
	// weight is how often it comes in each round after the first, which has every kind once.
	weight int
	// prepare, if set, runs before the fault's events are sent.
	prepare func()
	make    func(victim *instance)
}

const (
	brokerRestart = "broker restart"
	chaosClient   = "chaos"
)

func (c *chaos) faults() []fault {
	faults := []fault{
		{name: "kill", weight: 3, make: func(i *instance) {
			i.kill()
			c.start(i)
		}},
		{name: "pause", weight: 1, make: func(i *instance) {
			i.signal(syscall.SIGSTOP)
			c.upTo(2 * chaosSession)
			i.signal(syscall.SIGCONT)
		}},
		{name: "leave and join", weight: 2, make: func(i *instance) {
			i.await("msg=starting").stop()
			c.upTo(time.Second)
			c.start(i)
		}},
		{name: "wiped state", weight: 2, make: func(i *instance) {
			i.kill()
			i.wipe(c.random.IntN(2) == 0)
			c.start(i)
		}},
		{name: "silent connections", weight: 1, make: func(i *instance) { c.links[i.await(running)].silence() }},
	}
	if c.brokers == nil {
		return faults
	}
	return append(faults,
		fault{name: brokerRestart, weight: 1, make: c.restartBroker},
		fault{name: "throttling", weight: 1, make: c.throttle},
		fault{name: "sink outage", weight: 1, make: c.stopDatabase},
		fault{name: "rejecting sink", weight: 1, prepare: c.rejectRows, make: c.acceptRowsAgain},
		fault{name: "failover", weight: 1, prepare: c.addStandby, make: c.failOver},
		fault{name: "lossy failover", weight: 1, prepare: c.detachStandby, make: c.loseRows},
	)
}

func (c *chaos) start(i *instance) { i.start(c.links[i].addrs) }

func (c *chaos) upTo(d time.Duration) { lasts(c.T, time.Duration(c.random.Int64N(int64(d)))) }

// restartBroker returns at once, so that the other faults go on while the broker is away.
func (c *chaos) restartBroker(*instance) {
	n := c.random.IntN(3)
	stop := []func(int) error{c.brokers.StopBroker, c.brokers.KillBroker}[c.random.IntN(2)]
	c.brokerAway.Store(true)
	go func() {
		defer c.brokerAway.Store(false)
		err := errors.Join(stop(n), c.brokers.StartBroker(c.T.Context(), n))
		if err != nil && c.T.Context().Err() == nil {
			c.T.Error(err)
		}
	}()
}

// throttle holds the stages to a produce quota, well below what they write, for as long as the fault's events come.
func (c *chaos) throttle(*instance) {
	lift := c.Quota(chaosClient, "producer_byte_rate", 16<<10)
	lasts(c.T, 2*time.Second)
	c.upTo(time.Second)
	lift()
}

// wasThrottled reports whether any process, past or present, has said so.
func (c *chaos) wasThrottled() bool {
	for _, i := range c.instances {
		if i.everLogged("throttled by a Kafka quota") {
			return true
		}
	}
	return false
}

func (c *chaos) stopDatabase(*instance) {
	c.check(c.database.Primary.Stop())
	c.upTo(4 * time.Second)
	c.check(c.database.Primary.Start(c.T.Context()))
}

func (c *chaos) addStandby() { c.check(c.database.AddStandby(c.T.Context())) }

// failOver leaves the database read-only for a while.
func (c *chaos) failOver(*instance) {
	c.check(c.database.Demote(c.T.Context()))
	c.upTo(2 * time.Second)
	c.check(c.database.Promote(c.T.Context()))
}

func (c *chaos) detachStandby() {
	c.addStandby()
	c.check(c.database.Standby.CatchUp(c.T.Context(), c.database.Primary))
	c.check(c.database.Standby.Detach(c.T.Context()))
}

// loseRows fails over once Kafka has recorded the delivery of rows that the standby lacks.
func (c *chaos) loseRows(victim *instance) {
	name, versions := c.Config.Name, "SELECT coalesce(sum(version), 0)::bigint FROM "+c.table()
	committed := func() int64 { return c.Committed(topology.ApplyGroup(name, "sql"), topology.SequencedTopic(name)) }
	var before int64
	testenv.Eventually(c.T, "the standby is behind", func() bool {
		before = committed()
		return c.number(c.database.Primary, versions) > c.number(c.database.Standby, versions)
	})
	testenv.Eventually(c.T, "the applier has committed since", func() bool { return committed() > before || c.sqlIsIdle() })
	c.failOver(victim)
}

func (c *chaos) sqlIsIdle() bool {
	topic := topology.SequencedTopic(c.Config.Name)
	ends, err := c.kafka.Ends(c.T.Context(), topic)
	var all int64
	for _, end := range ends[topic] {
		all += end
	}
	return err == nil && c.Committed(topology.ApplyGroup(c.Config.Name, "sql"), topic) == all
}

// rejectRows adds a constraint that every row breaks. A sequence is never rolled back, so it counts them.
func (c *chaos) rejectRows() {
	c.execute("CREATE SEQUENCE rejections; ALTER TABLE " + c.table() + " ADD CONSTRAINT rejects CHECK (nextval('rejections') < 0) NOT VALID")
}

func (c *chaos) acceptRowsAgain(*instance) {
	testenv.Eventually(c.T, "rows are rejected", func() bool { return c.number(c.database.Primary, "SELECT last_value FROM rejections") > 10 })
	lasts(c.T, time.Second)
	c.upTo(time.Second)
	c.execute("ALTER TABLE " + c.table() + " DROP CONSTRAINT rejects; DROP SEQUENCE rejections")
}

func (c *chaos) execute(statements string) {
	db := c.connect(c.database.Primary.URL())
	defer db.Close(c.T.Context())
	_, err := db.Exec(c.T.Context(), statements)
	c.check(err)
}

func (c *chaos) number(server *servers.Postgres, query string) (n int64) {
	db := c.connect(server.URL())
	defer db.Close(c.T.Context())
	c.check(db.QueryRow(c.T.Context(), query).Scan(&n))
	return n
}

func (s *scene) connect(url string) *pgx.Conn {
	db, err := pgx.Connect(s.T.Context(), url)
	s.check(err)
	return db
}

func (s *scene) table() string { return pgx.Identifier{"orderly_" + s.Config.Name}.Sanitize() }

func (i *instance) everLogged(phrase string) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	return bytes.Contains(i.log.Bytes(), []byte(phrase))
}
