// Command bench runs Orderly and its peers in turn against one real Kafka broker,
// audits every output, and prints the medians and the targets as Markdown. It
// needs Linux, Java and Maven, and must run inside the module.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/orderly/orderly/test/servers"
)

const everyScenario = "drain,incident,latency,hot,postgres,restore,memory,orders,idle,shapes,share,features,quota"

var scenarios = map[string]func(context.Context, *rig) error{
	"drain": drain, "incident": incident, "latency": latency, "hot": hot, "postgres": postgres,
	"restore": restore, "memory": memory, "orders": orders, "idle": idle, "shapes": shapes, "share": share, "features": features,
	"quota": quota,
}

type flags struct {
	Scenarios []string          `arg:"" optional:"" enum:"${scenarios}" help:"Any of ${scenarios}; all by default."`
	Runs      int               `help:"Runs behind each median." default:"3"`
	LongRuns  int               `help:"Runs for memory, orders, idle and shapes, which have no peer." default:"3"`
	Events    int64             `help:"Events per run, in place of each scenario's own count."`
	Only      string            `help:"Run only these contenders: ${enum}." enum:"all,orderly,peers" default:"all"`
	Workers   int               `help:"Concurrent handlers in the hot scenario." default:"256"`
	Profile   string            `help:"Directory for Orderly's CPU profiles, named after the trials in the log." type:"path"`
	Brokers   string            `help:"Address of a running broker to use in place of a new one; its CPU is not reported."`
	JavaHome  string            `help:"JDK for the Java peers; JAVA_HOME, or else the one on the PATH." default:"${java}"`
	Property  map[string]string `help:"Kafka property for the Java peers, over their tuning." placeholder:"NAME=VALUE"`
}

// Validate is called by kong.
func (f flags) Validate() error {
	if f.Runs < 1 || f.LongRuns < 1 || f.Workers < 1 {
		return errors.New("--runs, --long-runs and --workers must be at least 1")
	}
	if f.Events != 0 && f.Events < 1000 {
		return errors.New("--events must be at least 1000")
	}
	return nil
}

func main() {
	debug.SetGCPercent(800) // the generator shares the cores with what it measures
	var f flags
	parsed := kong.Parse(&f, kong.Vars{"scenarios": everyScenario, "java": os.Getenv("JAVA_HOME")})
	if len(f.Scenarios) == 0 {
		f.Scenarios = strings.Split(everyScenario, ",")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	parsed.FatalIfErrorf(run(ctx, f))
}

func run(ctx context.Context, f flags) (err error) {
	r := &rig{
		flags: f, prefix: "bench-" + strings.ToLower(rand.Text()[:4]),
		built: map[string]bool{}, sources: map[workload]string{},
	}
	root, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		return fmt.Errorf("find the module with go list: %w", err)
	}
	r.root = strings.TrimSpace(string(root))
	if f.Profile != "" {
		if err := os.MkdirAll(f.Profile, 0o755); err != nil {
			return err
		}
	}
	if r.dir, err = os.MkdirTemp("", "orderly-bench-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(r.dir)) }()

	if r.Brokers == "" {
		kafka, startErr := servers.StartKafka(ctx, servers.KafkaOptions{JavaOptions: []string{"-Xms1g"}})
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, kafka.Close()) }()
		r.Brokers, r.brokerPids = kafka.Addrs()[0], kafka.Pids()
	}
	if err := r.connect(); err != nil {
		return err
	}
	defer r.client.Close()
	// Under a quota, the broker's speed does not matter.
	if f.Brokers == "" && !slices.Equal(f.Scenarios, []string{"quota"}) {
		if err := r.warm(ctx); err != nil {
			return fmt.Errorf("warm the broker: %w", err)
		}
	}
	return r.runScenarios(ctx)
}

// runScenarios goes on after a failure, so that one does not cost the other figures.
func (r *rig) runScenarios(ctx context.Context) error {
	var failed []string
	for _, name := range r.Scenarios {
		r.report = report{}
		err := errors.Join(scenarios[name](ctx, r), r.dropSources(ctx))
		r.report.write(os.Stdout, name)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			log.Printf("%s failed: %v", name, err)
			failed = append(failed, name)
		}
	}
	if len(failed) > 0 {
		return fmt.Errorf("these scenarios failed: %s", strings.Join(failed, ", "))
	}
	return nil
}
