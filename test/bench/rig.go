package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/orderly/orderly/cmd/orderly/load"
)

const partitions = 24

// rig is what all scenarios share: the broker, the builds and the loaded topics.
type rig struct {
	flags
	root       string // the module's directory
	dir        string // scratch space
	prefix     string // of every topic
	brokerPids []int
	client     *kgo.Client
	admin      *kadm.Client

	names   int
	built   map[string]bool
	sources map[workload]string
	report  report
}

// workload is a spec on a topic of some partitions.
type workload struct {
	load.Spec
	partitions int32
}

// standard is the default workload with so many events, or with --events.
func (r *rig) standard(events int64) workload {
	w := workload{load.Default(), partitions}
	w.Events = events
	if r.Events > 0 {
		w.Events = r.Events
	}
	return w
}

// atMost shortens a workload for a slow contender.
func (w workload) atMost(events int64) workload {
	w.Events = min(w.Events, events)
	return w
}

func (r *rig) connect() (err error) {
	r.client, err = kgo.NewClient(kgo.SeedBrokers(r.Brokers), kgo.ProducerLinger(5*time.Millisecond),
		kgo.ProducerBatchCompression(kgo.SnappyCompression()),
		kgo.MetadataMinAge(200*time.Millisecond)) // so that a new output topic is seen soon
	if err == nil {
		r.admin = kadm.NewClient(r.client)
	}
	return err
}

// newName returns a name that is no prefix of any other.
func (r *rig) newName() string {
	r.names++
	return fmt.Sprintf("%s-%04d", r.prefix, r.names)
}

// createTopic compacts a topic that is named as goka names its tables.
func (r *rig) createTopic(ctx context.Context, topic string, partitions int32) error {
	configs := map[string]*string{}
	if strings.HasSuffix(topic, "-table") {
		configs["cleanup.policy"] = new("compact")
	}
	if _, err := r.admin.CreateTopic(ctx, partitions, -1, configs, topic); err != nil {
		return fmt.Errorf("create topic %s: %w", topic, err)
	}
	// Plain goka exits if it meets a partition whose leader is not ready.
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(sampleEvery) {
		if ends, err := r.admin.ListEndOffsets(ctx, topic); err == nil && ends.Error() == nil && len(ends[topic]) == int(partitions) {
			return nil
		}
	}
	return fmt.Errorf("wait for the leaders of %s: %w", topic, ctx.Err())
}

// deleteTopics runs even after an interrupt, so that a reused broker is left clean.
func (r *rig) deleteTopics(ctx context.Context, prefix string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	all, err := r.admin.ListTopics(ctx)
	if err != nil {
		return err
	}
	deleted, err := r.admin.DeleteTopics(ctx, slices.DeleteFunc(all.Names(), func(topic string) bool {
		return !strings.HasPrefix(topic, prefix)
	})...)
	r.client.PurgeTopicsFromClient(slices.Collect(maps.Keys(deleted))...)
	return errors.Join(err, deleted.Error())
}

// loaded returns a topic that holds w, loading it the first time.
func (r *rig) loaded(ctx context.Context, w workload) (string, error) {
	if topic, ok := r.sources[w]; ok {
		return topic, nil
	}
	topic := r.newName()
	log.Printf("loading %d events into %s", w.Events, topic)
	if err := r.createTopic(ctx, topic, w.partitions); err != nil {
		return "", err
	}
	r.sources[w] = topic
	_, err := w.Produce(ctx, r.client, topic)
	return topic, err
}

func (r *rig) dropSources(ctx context.Context) (err error) {
	for _, topic := range r.sources {
		err = errors.Join(err, r.deleteTopics(ctx, topic))
	}
	clear(r.sources)
	return err
}

// build runs a build command in the module's directory, unless it has run before.
func (r *rig) build(ctx context.Context, args ...string) error {
	line := strings.Join(args, " ")
	if r.built[line] {
		return nil
	}
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir = r.root
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", line, err, out)
	}
	r.built[line] = true
	return nil
}

// goCommand builds a package of this module and returns its binary.
func (r *rig) goCommand(ctx context.Context, pkg string) (string, error) {
	binary := filepath.Join(r.dir, filepath.Base(pkg))
	return binary, r.build(ctx, "go", "build", "-o", binary, "./"+pkg)
}

// javaCommand builds a Java peer and returns its command line.
func (r *rig) javaCommand(ctx context.Context, peer string) ([]string, error) {
	project := filepath.Join(r.root, "test", "bench", "java")
	if err := r.build(ctx, "mvn", "--quiet", "--batch-mode", "--file", project, "-Dpeer="+peer, "compile"); err != nil {
		return nil, err
	}
	libraries, err := os.ReadFile(filepath.Join(project, "target", peer, "classpath"))
	java := "java"
	if r.JavaHome != "" {
		java = filepath.Join(r.JavaHome, "bin", java)
	}
	return []string{
		java, "-Xms2g", "-Xmx2g", "-Xmn1g", "-XX:+UseParallelGC", "-XX:+UseTransparentHugePages",
		"--enable-native-access=ALL-UNNAMED", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-Djava.io.tmpdir=" + r.dir, // where native libraries are unpacked
		"-cp", filepath.Join(project, "target", peer, "classes") + string(os.PathListSeparator) + string(libraries),
		"peers." + peer + ".Main",
	}, err
}
