// Package testenv gives tests a Kafka cluster and databases.
//
// ORDERLY_TEST_KAFKA, ORDERLY_TEST_POSTGRES and ORDERLY_TEST_MYSQL name real servers; test/cmd/servers sets them.
// Without them a test uses the embedded broker or is skipped, unless ORDERLY_TEST_REQUIRE_SERVERS=1 makes it fail.
package testenv

import (
	"context"
	"crypto/rand"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/orderly/orderly/internal/wait"
)

const (
	requireVariable = "ORDERLY_TEST_REQUIRE_SERVERS"
	patience        = 2 * time.Minute
)

// Eventually polls cond until it holds, and fails the test after two minutes. what completes "waiting for".
func Eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	deadline := time.Now().Add(patience)
	backoff := wait.Backoff{First: time.Millisecond, Max: 100 * time.Millisecond}
	for attempt := 0; !cond(); attempt++ {
		if time.Now().After(deadline) {
			t.Fatalf("gave up after %s waiting for %s", patience, what)
		}
		time.Sleep(backoff.Delay(attempt))
	}
}

// retry polls step until it succeeds, and fails the test with the last error.
func retry(t testing.TB, what string, step func(context.Context) error) {
	t.Helper()
	ctx, cancel := bounded()
	defer cancel()
	var err error
	defer func() {
		if err != nil {
			t.Logf("last error: %v", err)
		}
	}()
	Eventually(t, what, func() bool {
		if ctx.Err() == nil {
			err = step(ctx)
		}
		return err == nil
	})
}

// bounded does not derive from the test's context, which is already cancelled during cleanup.
func bounded() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), patience)
}

// server returns the variable's value, which is empty only if the test may do without the server.
func server(t testing.TB, variable string) string {
	t.Helper()
	value := os.Getenv(variable)
	if value == "" && os.Getenv(requireVariable) == "1" {
		t.Fatalf("%s=1 but %s is not set; run: go run ./test/cmd/servers -- go test ./...", requireVariable, variable)
	}
	return value
}

func serverOrSkip(t testing.TB, variable string) string {
	t.Helper()
	value := server(t, variable)
	if value == "" {
		t.Skipf("needs a real server (%s); run: go run ./test/cmd/servers -- go test ./...", variable)
	}
	return value
}

// suffix has a fixed length, so that no unique name is the start of another.
func suffix() string { return strings.ToLower(rand.Text()[:10]) }

func check(t testing.TB, what string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}
