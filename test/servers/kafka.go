package servers

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"
)

// KafkaOptions describes a cluster. The zero value is one broker in a temporary directory.
type KafkaOptions struct {
	// Version is "4.4", "3.9", "2.8", or "2.4", which Orderly refuses. The default is the newest.
	Version string
	// Dir receives each broker's data, settings and log, and must not hold an earlier cluster. If it is
	// empty, a temporary directory is used and Close removes it.
	Dir string
	// Brokers is 1 or 3. Each is also a controller, so three survive the loss of one.
	Brokers int
	// Properties override the broker settings.
	Properties map[string]string
	// Listeners adds listeners beside the plaintext one: upper-case name to security protocol.
	Listeners map[string]string
	// FormatArgs are added to Kafka's storage format command, such as "--feature", "transaction.version=1".
	FormatArgs []string
	// JavaOptions are added to the brokers' JVM options, such as "-Xmx2g".
	JavaOptions []string
	// Plugins is a directory of classes that the brokers can load, such as a topic policy.
	Plugins string
}

// Kafka is a running Apache Kafka cluster, in KRaft mode from version 3 on. Broker i has node id i, counted
// from 0, and is in rack-i.
type Kafka struct {
	options   KafkaOptions
	dir       workdir
	classpath string
	addrs     map[string][]string // By listener, then broker.
	zooKeeper *process

	mu      sync.Mutex
	brokers []*process
}

// StartKafka returns once every broker serves. ctx bounds the start only.
func StartKafka(ctx context.Context, options KafkaOptions) (*Kafka, error) {
	if options.Brokers == 0 {
		options.Brokers = 1
	}
	if options.Brokers != 1 && options.Brokers != 3 {
		return nil, fmt.Errorf("start Kafka: %d brokers asked for; use 1 or 3", options.Brokers)
	}
	classpath, err := KafkaClasspath(ctx, options.Version)
	if err != nil {
		return nil, fmt.Errorf("start Kafka: %w", err)
	}
	if options.Plugins != "" {
		classpath += string(os.PathListSeparator) + options.Plugins
	}
	dir, err := newWorkdir(options.Dir, "kafka")
	if err != nil {
		return nil, fmt.Errorf("start Kafka: %w", err)
	}
	k := &Kafka{options: options, dir: dir, classpath: classpath, brokers: make([]*process, options.Brokers)}
	if err := k.create(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("start Kafka: %w", err), k.Close())
	}
	return k, nil
}

func (k *Kafka) create(ctx context.Context) error {
	protocols := k.protocols()
	free, err := freeAddrs(len(protocols) * len(k.brokers))
	if err != nil {
		return err
	}
	k.addrs = make(map[string][]string)
	for name := range protocols {
		k.addrs[name], free = free[:len(k.brokers)], free[len(k.brokers):]
	}
	if k.needsZooKeeper() {
		if err := k.startZooKeeper(); err != nil {
			return err
		}
	}
	clusterID := rand.Text()[:21] + "A" // Sixteen bytes in base64.
	group, ctx := errgroup.WithContext(ctx)
	for i := range k.brokers {
		group.Go(func() error {
			if err := os.WriteFile(k.file(i, "properties"), k.properties(i), 0o600); err != nil {
				return err
			}
			if k.needsZooKeeper() {
				return k.StartBroker(ctx, i)
			}
			args := []string{"-XX:TieredStopAtLevel=1", "-cp", k.classpath, "kafka.tools.StorageTool", "format",
				"--cluster-id", clusterID, "--config", k.file(i, "properties")}
			if err := run(exec.CommandContext(ctx, "java", append(args, k.options.FormatArgs...)...)); err != nil {
				return err
			}
			return k.StartBroker(ctx, i)
		})
	}
	return group.Wait()
}

func (k *Kafka) file(i int, extension string) string {
	return k.dir.file(fmt.Sprintf("broker-%d.%s", i, extension))
}

// Addrs returns each broker's plaintext address. A broker keeps its addresses across restarts.
func (k *Kafka) Addrs() []string { return k.ListenerAddrs(plainListener) }

// ListenerAddrs returns each broker's address for a name in [KafkaOptions.Listeners].
func (k *Kafka) ListenerAddrs(name string) []string { return slices.Clone(k.addrs[name]) }

// Log returns the path of broker i's log.
func (k *Kafka) Log(i int) string { return k.file(i, "log") }

// Pids returns the process ids of the brokers that are running.
func (k *Kafka) Pids() []int {
	var pids []int
	for i := range k.brokers {
		if p := k.broker(i); p.running() {
			pids = append(pids, p.Pid)
		}
	}
	return pids
}

// StartBroker starts a stopped broker on its old data, and returns once it serves. With two of three
// brokers down there is no quorum until the first is back, and with three down two must start at once.
func (k *Kafka) StartBroker(ctx context.Context, i int) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(k.Addrs()[i]))
	if err != nil {
		return err
	}
	defer client.Close()
	p, err := k.launch(i)
	if err == nil {
		err = p.await(ctx, func(ctx context.Context) error { return listsItself(ctx, client, i) })
	}
	if err != nil {
		return fmt.Errorf("broker %d: %w", i, err)
	}
	return nil
}

func (k *Kafka) launch(i int) (p *process, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.brokers[i].running() {
		return nil, errors.New("already running")
	}
	k.brokers[i], err = command{
		args: slices.Concat(
			[]string{"java", "-Xms256m", "-Xmx1g", "-XX:MaxGCPauseMillis=20", "-XX:+ExitOnOutOfMemoryError", "-XX:-UsePerfData",
				"-Dorg.slf4j.simpleLogger.showDateTime=true", "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS"},
			k.options.JavaOptions,
			[]string{"-cp", k.classpath, "kafka.Kafka", k.file(i, "properties")}),
		log:          k.Log(i),
		orphanSignal: "KILL",
	}.start()
	return k.brokers[i], err
}

// listsItself succeeds once the controller has unfenced the broker.
func listsItself(ctx context.Context, client *kgo.Client, id int) error {
	response, err := client.SeedBrokers()[0].Request(ctx, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}})
	if err != nil {
		return err
	}
	for _, broker := range response.(*kmsg.MetadataResponse).Brokers {
		if int(broker.NodeID) == id {
			return nil
		}
	}
	return errors.New("the broker is still fenced")
}

func (k *Kafka) broker(i int) *process {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.brokers[i]
}

// StopBroker shuts broker i down gracefully, which hands its partitions over first.
func (k *Kafka) StopBroker(i int) error { return k.broker(i).stop(syscall.SIGTERM) }

// KillBroker ends broker i with SIGKILL.
func (k *Kafka) KillBroker(i int) error { return k.broker(i).stop(syscall.SIGKILL) }

// Close kills every broker.
func (k *Kafka) Close() error {
	var errs []error
	for i := range k.brokers {
		errs = append(errs, k.KillBroker(i))
	}
	return errors.Join(append(errs, k.zooKeeper.stop(syscall.SIGKILL), k.dir.release())...)
}
