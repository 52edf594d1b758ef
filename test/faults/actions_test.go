package faults

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sink"
	"github.com/orderly/orderly/state/order"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

var (
	operatorRuns = flag.Int("operator-runs", 9, "how many seeds TestOperatorActions plays")
	operatorSeed = flag.Int("operator-seed", 0, "its first seed")
)

// The ways to run a pipeline. With none of them, the old consumers have the source.
const (
	behindRekey = "rekey"
	inPlace     = "in place"
	noTopics    = "no topics"
)

// shift is one seeded run of operator's actions, with a model of what the balances must be.
type shift struct {
	operator
	bank
	*rand.Rand
	versions order.Mode
	prefix   string
	oldGroup string

	layout          string
	rekey, applying *stagesInProcess
	pipelines       int
	partitions      int

	// sent has each payment once, as corrected, and original as it was produced. The old group has done the first handled.
	sent, original []payment
	handled        int
	steps          map[string]int
	// trimmed is true once the present pipeline has been trimmed.
	trimmed bool
	// backup is what has happened since the last one, or nil.
	backup *sinceBackup
	// mayRefuse is why a stage would be right to stop, if it would.
	mayRefuse string
}

type sinceBackup struct{ newOwner, trimmed bool }

// refusal ends a run early.
type refusal struct{ error }

func TestOperatorActions(t *testing.T) {
	t.Parallel()
	for seed := *operatorSeed; seed < *operatorSeed+*operatorRuns; seed++ {
		versions := []order.Mode{order.Dense, order.Increasing, order.Arrival}[seed%3]
		t.Run(fmt.Sprintf("seed=%d,%s", seed, versions), func(t *testing.T) {
			s := &shift{bank: newBank(t), Rand: rand.New(rand.NewPCG(uint64(seed), 0)), versions: versions, partitions: 2, steps: map[string]int{}}
			s.operator = newOperator(t, 2)
			s.prefix, s.oldGroup = s.Config.Name, s.Config.Name+"-old"
			s.play([]string{behindRekey, inPlace, noTopics}[seed/3%3])
		})
	}
}

func (s *shift) play(first string) {
	defer func() {
		cause := recover()
		s.stop()
		if refused, ok := cause.(refusal); ok {
			s.acceptRefusal(refused)
		} else if cause != nil {
			panic(cause)
		}
	}()
	actions := map[string]func(){
		"failed start": s.failedStart, "handback": s.handBack, "reset": s.reset, "moved database": s.moveDatabase,
		"restore while stopped": func() { s.restoreDatabase(true) }, "restore while running": func() { s.restoreDatabase(false) },
		"late applier": s.lateApplier, "trimming": s.trim, "grown source": s.grow, "replay": s.replay,
	}
	names := slices.Sorted(maps.Keys(actions))
	s.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	s.pay()
	s.runOldConsumers()
	s.takeOver(first)
	for _, name := range names {
		if s.layout == "" {
			s.takeOver(s.anyLayout())
		}
		s.pay()
		if s.IntN(3) == 0 {
			s.backUpDatabase()
		}
		s.T.Logf("%s, with %s", name, s.layout)
		actions[name]()
	}
	if s.layout == "" {
		s.takeOver(s.anyLayout())
	}
	s.pay()
	s.settle()
	if s.layout != noTopics {
		if report, err := s.audit(); err != nil || !report.Clean {
			s.T.Errorf("the balances are right, and the audit says %+v, %v", report, err)
		}
	}
	s.stop()
	if !s.right() {
		s.T.Errorf("the balances went on to %v", s.balances("balances"))
	}
}

func (s *shift) acceptRefusal(refused refusal) {
	s.T.Logf("refused: %v", refused)
	if s.mayRefuse == "" || !strings.Contains(refused.Error(), s.mayRefuse) {
		s.T.Fatalf("a stage stopped, and the only right cause was %q", s.mayRefuse)
	}
	s.right() // it may be short, but not otherwise wrong
	s.checkAudit()
}

func (s *shift) anyLayout() string {
	return []string{behindRekey, behindRekey, inPlace, noTopics}[s.IntN(4)]
}

// pay produces some payments, a few of them twice. Tenant N is in partition N.
func (s *shift) pay() {
	records := map[int32][]*kgo.Record{}
	for range 8 + s.IntN(8) {
		partition := int32(s.IntN(s.partitions))
		p := s.next(partition, fmt.Sprint("o", partition, "-", s.IntN(4)))
		for range 1 + s.IntN(5)/4 {
			records[partition] = append(records[partition], s.Raw(p.Tenant, string(p.encode())))
		}
	}
	for partition, some := range records {
		s.ProduceTo(partition, some...)
	}
}

func (s *shift) next(partition int32, id string) payment {
	s.steps[id]++
	step := s.steps[id]
	version := map[order.Mode]int{order.Dense: step, order.Increasing: 1000 + step/2*10}[s.versions]
	p := newPayment(fmt.Sprint("t", partition), id, version, step, 1+s.IntN(999))
	s.sent, s.original = append(s.sent, p), append(s.original, p)
	return p
}

// runOldConsumers lets the old group go on from its offsets. It knows a payment that follows itself, and nothing else.
func (s *shift) runOldConsumers() {
	offsets, err := s.Admin.FetchOffsets(s.T.Context(), s.oldGroup)
	if s.handled > 0 {
		s.check(err)
	}
	var last string
	for _, r := range s.Read(s.Source) {
		if committed, _ := offsets.Lookup(s.Source, r.Partition); r.Offset >= committed.At && string(r.Value) != last {
			s.exec(strings.Replace(addTo("balances"), "@payload", "$1", 1), string(r.Value))
		}
		last = string(r.Value)
	}
	ends, err := s.Admin.ListEndOffsets(s.T.Context(), s.Source)
	s.check(err)
	s.check(s.Admin.CommitAllOffsets(s.T.Context(), s.oldGroup, ends.Offsets()))
	s.handled = len(s.sent)
}

// stagesInProcess is stages that may stop by themselves.
type stagesInProcess struct {
	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

func (s *shift) launch(opener stagetest.Opener) (*stagesInProcess, error) {
	group, err := opener.Open(s.T.Context())
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	stages := &stagesInProcess{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(stages.done)
		stages.err = group.Run(ctx)
	}()
	s.T.Cleanup(stages.stop)
	return stages, nil
}

func (p *stagesInProcess) stop() {
	if p != nil {
		p.cancel()
		<-p.done
	}
}

func (s *shift) stop() {
	s.applying.stop()
	s.rekey.stop()
	s.applying, s.rekey = nil, nil
}

// eventually is [testenv.Eventually] that ends the run if a stage stops.
func (s *shift) eventually(what string, holds func() bool) {
	s.T.Helper()
	testenv.Eventually(s.T, what, func() bool {
		for _, stages := range []*stagesInProcess{s.rekey, s.applying} {
			if stages == nil {
				continue
			}
			select {
			case <-stages.done:
				panic(refusal{stages.err})
			default:
			}
		}
		return holds()
	})
}

func (s *shift) applierConfig() apply.Config {
	config := apply.Config{Stage: s.Config, Sink: sink.Config{URL: s.url, Statement: addTo("balances")}}
	if s.layout != behindRekey {
		config.InPlace.Source, config.InPlace.Start, config.InPlace.Versions = s.Source, "group:"+s.oldGroup, s.versions
		config.InPlace.NoTopics = s.layout == noTopics
	}
	return config
}

// start runs what is not running, and returns the refusal of a stage that does not open.
func (s *shift) start(config apply.Config) (err error) {
	if s.layout == behindRekey && s.rekey == nil {
		rekey := s.Rekey()
		rekey.Events.Start, rekey.Events.Versions = "group:"+s.oldGroup, s.versions
		if s.rekey, err = s.launch(rekey); err != nil {
			return err
		}
	}
	s.applying, err = s.launch(config)
	return err
}

func (s *shift) mustStart(config apply.Config) {
	if err := s.start(config); err != nil {
		panic(refusal{err})
	}
}

func (s *shift) rename(layout string) {
	s.pipelines++
	s.layout, s.Config.Name, s.trimmed = layout, fmt.Sprint(s.prefix, "-", s.pipelines), false
	s.newOwner()
}

func (s *shift) newOwner() {
	if s.backup != nil {
		s.backup.newOwner = true
	}
}

func (s *shift) takeOver(layout string) {
	s.rename(layout)
	s.mustStart(s.applierConfig())
}

// right reports whether the balances are complete. It fails the test if one has anything but its first payments.
func (s *shift) right() bool {
	s.T.Helper()
	got := s.balances("balances")
	begun := slices.DeleteFunc(slices.Clone(s.sent), func(p payment) bool { return p.Step > len(strings.Fields(got[p.Order].steps)) })
	if want := balancesOf(begun); !maps.Equal(got, want) {
		s.T.Fatalf("the balances are\n%v, and can only be\n%v", got, want)
	}
	return len(begun) == len(s.sent)
}

// settle waits until every payment is applied and committed.
func (s *shift) settle() {
	s.T.Helper()
	s.eventually("the balances are right", s.right)
	hops := []kafka.Hop{{Topic: s.Source, Group: topology.ApplyGroup(s.Config.Name, "main")}}
	if name := s.Config.Name; s.layout == behindRekey {
		hops = []kafka.Hop{
			{Topic: s.Source, Group: topology.RekeyGroup(name)}, {Topic: topology.ByOrderTopic(name), Group: topology.SequenceGroup(name)},
			{Topic: topology.SequencedTopic(name), Group: hops[0].Group},
		}
	}
	s.eventually("the stages have committed", func() bool {
		ctx, cancel := context.WithTimeout(s.T.Context(), 5*time.Second)
		defer cancel()
		return s.cluster().AwaitHops(ctx, hops...) == nil
	})
}

func (s *shift) audit() (*tooltest.AuditReport, error) {
	return tooltest.AuditRun(s.T.Context(), tooltest.AuditConfig{Address: s.Config.Address, Applier: "main", Sink: sink.Config{URL: s.url}})
}

// checkAudit is for a stopped applier.
func (s *shift) checkAudit() {
	s.T.Helper()
	if s.right() {
		return
	}
	if report, err := s.audit(); err == nil && report.Clean {
		s.T.Fatalf("the audit is clean, and the balances are %v", s.balances("balances"))
	}
}

func (s *shift) handBack() {
	s.settle()
	line := "handback --group " + s.oldGroup
	if s.layout == noTopics {
		s.stop()
		line += " --source " + s.Source
	}
	s.do(line)
	s.stop()
	s.layout = ""
	s.pay()
	s.runOldConsumers()
}

// failedStart puts the old consumers back after a first start that fails on its sink, and then starts again.
func (s *shift) failedStart() {
	s.handBack()
	s.rename(s.anyLayout())
	s.pay()
	broken := s.applierConfig()
	broken.Sink.Statement = addTo("misspelt")
	stagetest.Refused(s.T, s.start(broken), "misspelt")
	s.stop()
	s.runOldConsumers()
	if err := s.start(s.applierConfig()); err != nil {
		stagetest.Refused(s.T, err, "`orderly reset`, and take over again")
		s.stop()
		s.do("reset --yes")
		s.mustStart(s.applierConfig())
	}
}

// reset starts the pipeline or its applier over. The database is refused until the operator says to keep its rows.
func (s *shift) reset() {
	if s.layout == noTopics {
		s.handBack()
		s.takeOver(behindRekey)
		s.pay()
	}
	s.settle()
	s.stop()
	config := s.applierConfig()
	if s.layout == behindRekey && s.IntN(2) == 0 {
		s.do("reset --applier main --yes")
		config.InPlace.Start = "oldest"
	} else {
		s.do("reset --yes")
		s.trimmed = false
	}
	s.newOwner()
	stagetest.Refused(s.T, s.start(config), "before a reset", "--share")
	config.Sink.Share = true
	s.mustStart(config)
	s.pay()
	s.settle()
}

func (s *shift) moveDatabase() {
	s.settle()
	s.applying.stop()
	wrong := s.applierConfig()
	wrong.Sink.URL = newBank(s.T).url
	stagetest.Refused(s.T, s.start(wrong), "would miss those events")
	s.bank = s.move()
	s.pay()
	s.mustStart(s.applierConfig())
}

func (s *shift) backUpDatabase() {
	s.backUp()
	s.backup = new(sinceBackup)
}

func (s *shift) restoreDatabase(stopped bool) {
	if s.backup == nil || *s.backup != (sinceBackup{}) && s.IntN(4) > 0 {
		s.backUpDatabase()
	}
	s.pay()
	s.settle()
	switch {
	case s.backup.newOwner:
		s.mayRefuse = "has no record of"
	case s.backup.trimmed:
		s.mayRefuse = "are gone"
	}
	if stopped {
		s.applying.stop()
	}
	s.restore()
	if stopped {
		s.checkAudit()
		s.mustStart(s.applierConfig())
	}
	if s.IntN(2) == 0 {
		s.pay()
	}
	s.settle()
	s.mayRefuse = ""
}

// lateApplier adds one that must get all that the pipeline has released, or be refused.
func (s *shift) lateApplier() {
	if s.layout != behindRekey {
		s.handBack()
		s.takeOver(behindRekey)
		s.pay()
	}
	s.settle()
	config := s.applierConfig()
	config.ID, config.Sink.Statement = "late", addTo("copies")
	late, err := s.launch(config)
	if s.trimmed {
		stagetest.Refused(s.T, err, "--start")
		return
	}
	s.check(err)
	want := balancesOf(s.original[s.handled:])
	s.eventually("the late applier has every payment", func() bool { return maps.Equal(s.balances("copies"), want) })
	late.stop()
	s.do("reset --applier late --yes")
}

func (s *shift) trim() {
	if s.layout == noTopics {
		return
	}
	s.settle()
	records, err := topology.Open(s.T.Context(), s.cluster(), s.Config.Name)
	s.check(err)
	topics := []string{topology.JournalTopic(topology.ApplyGroup(s.Config.Name, "main"))}
	if s.layout == behindRekey {
		topics = append(topics, topology.SequencedTopic(s.Config.Name))
	}
	// Trimming is of events that are days old, which the database has long known itself to have.
	ends, err := s.cluster().Ends(s.T.Context(), topics[0])
	s.check(err)
	for partition, end := range ends[topics[0]] {
		s.eventually("the database has its position", func() bool {
			var safe int64
			s.check(s.db.QueryRow(`SELECT coalesce(max(safe), 0) FROM orderly__positions JOIN orderly__owners ON id = owner
				WHERE part = $1 AND pipeline = $2`, fmt.Sprint(partition), s.Config.Name).Scan(&safe))
			return safe >= end
		})
	}
	for _, name := range topics {
		topic, err := s.cluster().Describe(s.T.Context(), name)
		s.check(err)
		_, err = records.Trim(s.T.Context(), topic, time.Now().Add(time.Second))
		s.check(err)
	}
	s.trimmed = true
	if s.backup != nil {
		s.backup.trimmed = true
	}
}

func (s *shift) grow() {
	if s.layout == inPlace && s.IntN(4) > 0 {
		s.handBack()
	} else if s.layout == inPlace {
		s.mayRefuse = "partitions"
	}
	s.partitions++
	s.Grow(s.Source, s.partitions)
	p := s.next(int32(s.partitions-1), "first")
	s.ProduceTo(int32(s.partitions-1), s.Raw(p.Tenant, string(p.encode())))
	if s.layout != "" {
		s.settle()
	}
}

// replay has the database refuse one payment, and repairs it twice: as it was, or corrected.
func (s *shift) replay() {
	if s.layout == noTopics {
		s.handBack()
		s.takeOver([]string{behindRekey, inPlace}[s.IntN(2)])
	}
	s.settle()
	at := len(s.sent)
	bad := s.next(0, "o0-0")
	s.refuse(bad.ID)
	s.ProduceTo(0, s.Raw(bad.Tenant, string(bad.encode())))
	s.pay()
	s.eventually("the payment is quarantined", func() bool { return s.try("quarantine list").Status == 3 })
	s.checkAudit()
	s.accept()
	line := "quarantine replay --reason sink_rejected"
	if s.IntN(3) > 0 {
		s.sent[at].Cents += 1000
		corrected := filepath.Join(s.T.TempDir(), "event.json")
		s.check(os.WriteFile(corrected, s.sent[at].encode(), 0o600))
		line += " --payload " + corrected
	}
	s.do(line)
	s.try(line)
	s.settle()
}
