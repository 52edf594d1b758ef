// Command servers starts real Kafka, Postgres and MariaDB for the tests.
//
//	go run ./test/cmd/servers -- go test ./...
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/alecthomas/kong"

	"github.com/orderly/orderly/test/servers"
)

type options struct {
	Brokers int      `enum:"1,3" default:"1" help:"Number of Kafka brokers: 1 or 3."`
	Kafka   string   `enum:"4.4,3.9,2.8,2.4" default:"4.4" help:"Version of Kafka: ${enum}. Stages refuse 2.4."`
	Command []string `arg:"" optional:"" help:"Command to run against the servers, after --. Without one, print their variables and wait for a signal."`
}

func main() {
	var o options
	kong.Parse(&o, kong.Description("Start Kafka, Postgres and MariaDB on loopback for the tests."))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	status, err := run(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "servers:", err)
		status = max(status, 1)
	}
	os.Exit(status)
}

func run(ctx context.Context, o options) (status int, err error) {
	postgres, err := servers.StartPostgres(ctx, "")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, postgres.Close()) }()
	mariadb, err := servers.StartMariaDB(ctx)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, mariadb.Close()) }()
	kafka, err := servers.StartKafka(ctx, servers.KafkaOptions{Version: o.Kafka, Brokers: o.Brokers})
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, kafka.Close()) }()

	brokers := strings.Join(kafka.Addrs(), ",")
	if len(o.Command) > 0 {
		return runCommand(ctx, o.Command, servers.KafkaVariable+"="+brokers, servers.PostgresVariable+"="+postgres.URL(), servers.MySQLVariable+"="+mariadb.URL())
	}
	fmt.Printf("export %s='%s'\nexport %s='%s'\n", servers.KafkaVariable, brokers, servers.PostgresVariable, postgres.URL())
	fmt.Printf("export %s='%s'\n", servers.MySQLVariable, mariadb.URL())
	<-ctx.Done()
	return 0, nil
}

// runCommand returns the command's status as a shell would report it.
func runCommand(ctx context.Context, args []string, variables ...string) (int, error) {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env = append(os.Environ(), variables...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	if err := cmd.Run(); cmd.ProcessState == nil {
		return 0, err
	}
	if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return cmd.ProcessState.ExitCode(), nil
}
