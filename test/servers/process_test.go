package servers

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// The test binary runs itself as the parent. Its server logs to a FIFO, which reads as ended only once the
// server and its watcher are both gone.
func TestServerDoesNotOutliveAKilledParent(t *testing.T) {
	const logVariable = "ORDERLY_TEST_TETHER_LOG"
	if log := os.Getenv(logVariable); log != "" {
		p, err := command{args: []string{"sh", "-c", "printf up; exec sleep 120"}, log: log, orphanSignal: "KILL"}.start()
		if err != nil {
			t.Fatal(err)
		}
		<-p.exited
		return
	}
	fifo := filepath.Join(t.TempDir(), "log")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	parent := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), logVariable+"="+fifo)
	if err := parent.Start(); err != nil {
		t.Fatal(err)
	}
	log, err := os.Open(fifo)
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	if _, err := io.ReadFull(log, make([]byte, len("up"))); err != nil {
		t.Fatal(err)
	}
	if err := parent.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	_ = parent.Wait()

	ended := make(chan error, 1)
	go func() {
		_, err := io.ReadAll(log)
		ended <- err
	}()
	select {
	case err := <-ended:
		if err != nil {
			t.Fatal(err)
		}
	case <-time.After(time.Minute):
		t.Fatal("the server outlived its parent")
	}
}

func TestFailedStartShowsTheLog(t *testing.T) {
	p, err := command{args: []string{"sh", "-c", "echo bad setting"}, log: filepath.Join(t.TempDir(), "log"), orphanSignal: "KILL"}.start()
	if err != nil {
		t.Fatal(err)
	}
	err = p.await(t.Context(), func(context.Context) error { return errors.New("not serving") })
	if err == nil || !strings.Contains(err.Error(), "bad setting") {
		t.Fatalf("got %v", err)
	}
}
