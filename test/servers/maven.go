package servers

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"
)

//go:embed pom.xml
var kafkaPOM []byte

// kafkaReleases has the release that stands for each version.
var kafkaReleases = map[string]string{"4.4": "4.4.0", "3.9": "3.9.1", "2.8": "2.8.2", "2.4": "2.4.1"}

// KafkaClasspath returns a Java classpath with Apache Kafka's broker, tools and clients, and an slf4j
// binding. The first call on a machine fetches them with Maven.
func KafkaClasspath(ctx context.Context, version string) (string, error) {
	release, ok := kafkaReleases[cmp.Or(version, "4.4")]
	if !ok {
		return "", fmt.Errorf("version %q is not one of %v", version, slices.Sorted(maps.Keys(kafkaReleases)))
	}
	return Classpath(ctx, bytes.ReplaceAll(kafkaPOM, []byte("RELEASE_NUMBER"), []byte(release)))
}

// Classpath returns a Java classpath with the dependencies of a Maven pom, kept in the user's cache directory.
func Classpath(ctx context.Context, pom []byte) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(pom)
	dir := filepath.Join(cache, "orderly", fmt.Sprintf("maven-%x", sum[:8]))
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return "", err
	}
	// Test packages run at once, each in its own process.
	lock := flock.New(filepath.Join(dir, "lock"))
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return "", err
	}
	defer lock.Close()

	jars := filepath.Join(dir, "jars")
	if _, err := os.Stat(jars); err != nil {
		if err := fetchJars(ctx, pom, dir, jars); err != nil {
			return "", fmt.Errorf("fetch jars (this needs Maven and Java 17 or later): %w", err)
		}
	}
	return filepath.Join(jars, "*"), nil
}

// fetchJars creates jars only once it is complete.
func fetchJars(ctx context.Context, pom []byte, dir, jars string) error {
	partial := jars + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "pom.xml"), pom, 0o600); err != nil {
		return err
	}
	mvn := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet",
		"org.apache.maven.plugins:maven-dependency-plugin:2.8:copy-dependencies", "-DoutputDirectory="+partial)
	mvn.Dir = dir
	if err := run(mvn); err != nil {
		return err
	}
	return os.Rename(partial, jars)
}
