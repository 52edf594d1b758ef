package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/test/stagetest"
)

func TestAnEmptySelectorChangesNothing(t *testing.T) {
	p := stagetest.New(t, 1)
	p.Produce(p.Event("t", "o", 2), p.Raw("t", "not json"))
	p.Start(p.Rekey(), p.Apply()).Drain().Stop()
	// In a line, '' is an empty argument.
	expect := func(p *stagetest.Pipeline, status int, phrase, line string, more ...string) {
		t.Helper()
		args := append(strings.Split(strings.ReplaceAll(line, "''", ""), " "), more...)
		if strings.Contains(line, "--name") {
			args = append(args, p.Flags()[:2]...)
		} else {
			args = append(args, p.Flags()...)
		}
		if got := stagetest.Command[command](t, "", args...); got.Status != status || !strings.Contains(got.Out+got.Err, phrase) {
			t.Errorf("%s: %+v; want status %d and %q", line, got, status, phrase)
		}
	}
	for _, line := range []string{
		"reset --yes --applier ''", "reset --yes --applier=", "reset --yes --group ''", "reset --yes --name ''", "reset --yes --config ''",
		"quarantine discard --all --tenant ''", "quarantine discard --since 1h --order ''", "quarantine discard --all --reason ''",
		"quarantine discard --all --stage ''", "quarantine discard --all --since ''", "quarantine discard --all --until ''",
		"quarantine discard --all ''", "quarantine replay --all --payload ''", "resume ''", "resume o --tenant ''", "skip ''", "skip o --tenant ''",
		"route cutover --tenant ''", "seek --to oldest --yes --group ''",
	} {
		expect(p, cli.BadUsage, "is empty", line)
	}
	for text, line := range map[string]string{
		`applier: ""`: "reset --yes", "applier:": "reset --yes", "tenant:": "quarantine discard --all", `tenant: ""`: "quarantine discard --all",
		"tenant: []": "route cutover",
	} {
		file := filepath.Join(t.TempDir(), "config")
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		expect(p, cli.BadUsage, "is empty", line, "--config", file)
	}
	for name, line := range map[string]string{"ORDERLY_APPLIER": "reset --yes", "ORDERLY_TENANT": "quarantine discard --all", "ORDERLY_ORDER": "quarantine discard --all"} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, "")
			expect(p, cli.BadUsage, "is empty", line)
		})
	}
	expect(p, cli.Findings, "invalid_json", "quarantine list")
	expect(p, cli.Done, "versions 1 to 1", "skip o --dry-run")
	expect(p, cli.Done, "held", "orders --tenant ''")

	single := stagetest.New(t, 1)
	single.Produce(single.Event("t", "o", 2), single.Raw("t", "not json"))
	config := single.Rekey()
	config.Events.TenantField = codecs.None
	single.Start(config).Drain().Stop()
	expect(single, cli.Done, "queued", "skip o --tenant ''")
	expect(single, cli.Done, "queued", "quarantine discard --tenant ''")
}
