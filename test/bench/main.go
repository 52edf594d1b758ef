// Command bench runs Orderly and its peers in turn against real Kafka, audits every
// output, and prints the medians and the targets as Markdown. It needs Linux, Java
// and Maven, and must run inside the module.
package main

import (
	"cmp"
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
	"time"

	"github.com/alecthomas/kong"
)

const everyScenario = "drain,large,distant,open,hot,stalls,latency,incident,goroutines,replicated," +
	"postgres,restore,standbys,memory,orders,idle,shapes,share,features,quota,revenue,timers,schemas,columns"

var scenarios = map[string]func(context.Context, *rig) error{
	"drain": drain, "large": large, "distant": distant, "open": open, "hot": hot, "stalls": stalls,
	"latency": latency, "incident": incident, "goroutines": goroutines, "replicated": replicated, "postgres": postgres,
	"restore": restore, "memory": memory, "orders": orders, "idle": idle, "shapes": shapes, "share": share, "features": features,
	"quota": quota, "revenue": revenue, "timers": timers, "standbys": standbys, "schemas": schemas, "columns": columns,
}

// coldScenarios do not depend on the speed of the rig's broker.
var coldScenarios = []string{"replicated", "postgres", "columns", "quota", "goroutines", "timers", "standbys"}

type flags struct {
	Scenarios  []string `arg:"" optional:"" enum:"${scenarios}" help:"Any of ${scenarios}; all by default."`
	Runs       int      `help:"Runs behind each median." default:"3"`
	LongRuns   int      `help:"Runs for memory, orders, idle, shapes and standbys, which have no peer." default:"3"`
	Events     int64    `help:"Events per run, in place of each scenario's own count."`
	Only       []string `help:"Run only these contenders: ${enum}." enum:"orderly,peers,${contenders}" placeholder:"NAME"`
	Try        []string `help:"Run a contender with more flags, or a Java peer with other NAME=VALUE settings or JVM options. Repeat it to compare several; the first is judged." sep:"none" placeholder:"'NAME WORD...'"`
	Workers    int      `help:"Concurrent handlers in hot and stalls." default:"256"`
	Profile    string   `help:"Directory for Orderly's CPU profiles, named after the trials in the log." type:"path"`
	Bin        string   `help:"Directory of the contenders' builds. Those that are there are used as they are." type:"path"`
	Prepare    bool     `help:"Only build the contenders into --bin."`
	Brokers    string   `help:"Address of a running, warm broker to use in place of a new one."`
	BrokerPids []int    `help:"The process ids of that broker, to report its CPU." placeholder:"PID"`
	JavaHome   string   `help:"JDK for the Java peers; JAVA_HOME, or else the one on the PATH." default:"${java}"`
}

// Validate is called by kong.
func (f flags) Validate() error {
	if f.Runs < 1 || f.LongRuns < 1 || f.Workers < 1 {
		return errors.New("--runs, --long-runs and --workers must be at least 1")
	}
	if f.Events != 0 && f.Events < 1000 {
		return errors.New("--events must be at least 1000")
	}
	if f.Prepare && f.Bin == "" {
		return errors.New("--prepare needs --bin")
	}
	for _, try := range f.Try {
		name, _, _ := strings.Cut(try, " ")
		if !slices.Contains(strings.Split(contenderNames, ","), name) {
			return fmt.Errorf("--try %q must start with one of %s", try, contenderNames)
		}
	}
	return nil
}

func main() {
	debug.SetGCPercent(800) // the generator shares the cores with what it measures
	var f flags
	parsed := kong.Parse(&f, kong.Vars{"scenarios": everyScenario, "contenders": contenderNames, "java": os.Getenv("JAVA_HOME")})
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
		jvms: map[string]*jvm{}, sources: map[workload]string{},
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
	defer r.stopJVMs()
	r.Bin = cmp.Or(r.Bin, r.dir)

	run := func(r *rig) error { return r.runScenarios(ctx) }
	switch {
	case f.Prepare:
		return r.prepare(ctx)
	case slices.Equal(f.Scenarios, []string{"replicated"}):
		return run(r)
	case f.Brokers == "":
		return r.onNewCluster(ctx, 1, run)
	}
	r.warmed = true
	return r.on(ctx, f.Brokers, f.BrokerPids, run)
}

// runScenarios goes on after a failure, so that one does not cost the other figures.
func (r *rig) runScenarios(ctx context.Context) error {
	var failed []string
	for _, name := range r.Scenarios {
		if !slices.Contains(coldScenarios, name) {
			err := r.warmBrokers(ctx, r.standardBacklog())
			if err != nil {
				return err
			}
		}
		began := time.Now()
		r.report = report{}
		err := scenarios[name](ctx, r)
		r.report.write(os.Stdout, name)
		log.Printf("%s took %v", name, time.Since(began).Round(time.Second))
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
