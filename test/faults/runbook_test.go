package faults

import (
	"context"
	"database/sql"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/processors/route"
	"github.com/orderly/orderly/test/testenv"
)

// incident is the world that the runbook acts on: traffic, an old consumer and a database.
type incident struct {
	operator
	vars     map[string]string
	orderly  string
	stages   []*instance
	traffic  traffic
	consumer *kgo.Client
	routed   *loggedProducer
	sent     int

	steps map[string]int
	taken int
}

// take is the business's handler, for what the old consumer reads and then for the rows of the database.
func (in *incident) take(value []byte) {
	var e orderEvent
	if err := json.Unmarshal(value, &e); err != nil || e.Step != in.steps[e.Order]+1 {
		in.T.Errorf("after step %d came %s", in.steps[e.Order], value)
	}
	in.steps[e.Order] = e.Step
	in.taken++
}

// checkRows reads the table by itself, so that a mistake that the audit shares with the stages still shows.
func (in *incident) checkRows(path string) {
	db, err := sql.Open("sqlite", path)
	in.check(err)
	defer db.Close()
	rows, err := db.QueryContext(in.T.Context(), "SELECT payload FROM events ORDER BY seq")
	in.check(err)
	defer rows.Close()
	for rows.Next() {
		var payload []byte
		in.check(rows.Scan(&payload))
		in.take(payload)
	}
	in.check(rows.Err())
	if in.taken != in.sent {
		in.T.Errorf("%d events of %d took effect", in.taken, in.sent)
	}
}

func (in *incident) produce() {
	var events []orderEvent
	var records []*kgo.Record
	for _, pair := range in.traffic.next(false)[:longOrders+4] {
		events = append(events, pair...)
		records = append(records, in.Raw("hot", string(pair[0].encode())), in.Raw("hot", string(pair[1].encode())))
	}
	in.sent += len(events)
	if in.routed == nil {
		in.Produce(records...)
	} else {
		in.check(in.routed.send(in.T.Context(), events))
	}
}

// consume starts the business's consumer.
func (in *incident) consume(group, topic string) {
	var err error
	in.consumer, err = in.Conn.Franz(kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit(), kgo.FetchMaxWait(100*time.Millisecond),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	in.check(err)
	in.T.Cleanup(in.consumer.Close)
}

// handle has the consumer take and commit so many records.
func (in *incident) handle(records int) {
	ctx, cancel := context.WithTimeout(in.T.Context(), time.Minute)
	defer cancel()
	for records > 0 {
		done := in.consumer.PollRecords(ctx, records).Records()
		in.check(ctx.Err())
		for _, r := range done {
			in.take(r.Value)
		}
		in.check(in.consumer.CommitRecords(ctx, done...))
		records -= len(done)
	}
}

// byHand does what a comment of the page tells the operator to do.
func (in *incident) byHand(instruction string) {
	switch instruction {
	case "Stop the old consumers.":
		in.consumer.Close()
	case "Start the changed consumers.":
		in.consume(in.vars["NEW_GROUP"], in.vars["OUTPUT"])
	case "Let the changed consumers read the output to its end, and stop them.":
		written := len(in.Read(in.vars["OUTPUT"]))
		if written == 0 {
			in.T.Fatal("the output is empty")
		}
		in.handle(written)
		in.consumer.Close()
		// The old consumers come back, and handle a few more before the page's next part stops them.
		in.produce()
		in.consume(in.vars["GROUP"], in.Source)
		in.handle(3)
	case "Stop the stages.":
		for _, stage := range in.stages {
			stage.stop()
		}
		in.stages = nil
	case "Create the order-keyed topic.":
		in.CreateTopic(in.vars["KEYED"], 2, nil)
	case "Switch every producer to the routing table.":
		in.stages[0].await(running + " group=" + in.vars["CURE"] + ".route")
		in.routed = &loggedProducer{config: route.ProducerConfig{Address: in.Config.Address}}
		in.T.Cleanup(in.routed.close)
	default:
		in.T.Fatalf("the test cannot do this by hand: %s", instruction)
	}
}

func (in *incident) run(line string) {
	line, repeated := strings.CutSuffix(line, " # repeat until it exits 0")
	args := strings.Fields(os.Expand(line, func(name string) string { return in.vars[name] }))
	if args[0] != "orderly" {
		args[0] = command(in.T, args[0])
		in.stages = append(in.stages, newInstance(in.T, args...).start(in.Conn.Brokers).await(running))
		return
	}
	testenv.Eventually(in.T, line, func() bool {
		if len(in.stages) > 0 {
			in.produce()
		}
		cmd := exec.CommandContext(in.T.Context(), in.orderly, args[1:]...)
		cmd.Env = append(os.Environ(), "ORDERLY_BROKERS="+strings.Join(in.Conn.Brokers, ","), "ORDERLY_WINDOW=2s") // for diagnose
		out, err := cmd.CombinedOutput()
		if err != nil && !repeated {
			in.T.Fatalf("%s: %v\n%s", line, err, out)
		}
		return err == nil
	})
}

func TestTheRunbook(t *testing.T) {
	in := &incident{operator: newOperator(t, 2), steps: map[string]int{}, orderly: filepath.Join(t.TempDir(), "orderly")}
	if out, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", in.orderly, "github.com/orderly/orderly/cmd/orderly").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	database := filepath.Join(t.TempDir(), "shop.db")
	name := in.Config.Name
	in.vars = map[string]string{
		"SOURCE": in.Source, "GROUP": name + "-old", "TENANT": "hot",
		"SINK": "sqlite:" + database + " --sql-mode events --sql-table events",
		"NAME": name + "-kept", "OUTPUT": name + "-by-id", "NEW_GROUP": name + "-new",
		"RELIEF": name + "-relief", "CURE": name, "KEYED": name + "-keyed",
	}

	in.produce()
	in.consume(in.vars["GROUP"], in.Source)
	in.handle(7)

	page, err := os.ReadFile("../../docs/runbook.md")
	in.check(err)
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)\n```").FindAllStringSubmatch(string(page), -1) {
		for line := range strings.SplitSeq(block[1], "\n") {
			t.Log(line)
			if strings.HasPrefix(line, "# ") {
				in.byHand(line[2:])
			} else {
				in.run(line)
			}
		}
	}
	in.checkRows(database)
	if len(in.Read(in.vars["KEYED"])) == 0 {
		t.Error("the page has moved no producer")
	}
}
