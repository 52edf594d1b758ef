package acceptance

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/state/query"
	"github.com/orderly/orderly/test/stagetest"
	"github.com/orderly/orderly/test/testenv"
)

// otherModule makes dir a module that requires this tree, and so cannot import Orderly's internal packages.
// It returns a function that runs the go command there.
func otherModule(t *testing.T, dir string) (goCommand func(args ...string) string) {
	for _, name := range []string{"go.mod", "go.sum"} {
		check(t, os.WriteFile(filepath.Join(dir, name), must(os.ReadFile(filepath.Join(root, name)))(t), 0o600))
	}
	goCommand = func(args ...string) string {
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir = dir
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("go %v: %v\n%s", args, err, out)
		}
		return string(out)
	}
	goCommand("mod", "edit", "-module=example.com/user", "-require="+module+"@v0.0.0", "-replace="+module+"="+must(filepath.Abs(root))(t))
	return goCommand
}

func buildTotals(t *testing.T) string {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "main.go"), must(os.ReadFile(root+"/examples/totals/main.go"))(t), 0o600))
	otherModule(t, dir)("build", "-o", "totals")
	return filepath.Join(dir, "totals")
}

func TestTheTimedExamplesPassTheirTestsInAnotherModule(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for _, name := range []string{"unpaid", "revenue"} {
		check(t, os.CopyFS(filepath.Join(dir, name), os.DirFS(filepath.Join(root, "examples", name))))
	}
	if out := otherModule(t, dir)("test", "-vet=off", "-v", "./..."); len(regexp.MustCompile(`--- PASS: Test(Unpaid|Revenue) `).FindAllString(out, -1)) != 2 {
		t.Error(out)
	}
}

func TestAProcessorInAnotherModule(t *testing.T) {
	t.Parallel()
	binary, p := buildTotals(t), stagetest.New(t, 4)
	for line := range bytes.Lines(must(os.ReadFile(root + "/examples/orders.jsonl"))(t)) {
		p.Produce(p.Raw("tenant", string(line)))
	}
	p.Start(p.Rekey()).Drain()
	cmd := exec.CommandContext(t.Context(), binary, p.Flags("--state-dir", t.TempDir(), "--workers", "4")...)
	cmd.Stderr = t.Output()
	check(t, cmd.Start())
	group := p.Config.Name + ".total"
	testenv.Eventually(t, "three payments and a refund", func() bool { return len(p.Read(p.Config.Name+".totals")) == 4 })
	check(t, cmd.Process.Signal(syscall.SIGTERM))
	check(t, cmd.Wait())

	db := must(query.Open(t.Context(), query.Config{Address: p.Config.Address, Tables: []string{group}, NoOrders: true}))(t)
	defer db.Close()
	for order, want := range map[[2]string]int64{{"acme", "o-17"}: 4200, {"acme", "o-18"}: 990, {"birch", "o-17"}: 0, {"birch", "o-18"}: -1} {
		total, found, err := query.State[struct{ Cents int64 }](db.Table(group), order[0], order[1])
		if err != nil || found != (want >= 0) || found && total.Cents != want {
			t.Errorf("%v has %v, %v, %v; want %d", order, total, found, err, want)
		}
	}
	first := must(db.Table(group).Rows(t.Context(), query.RowFilter{Key: "o-17", Limit: 1}))(t)
	if next := must(db.Table(group).Rows(t.Context(), query.RowFilter{Key: "o-17", After: first.Next}))(t); len(next.Rows) != 1 || next.Rows[0].Tenant != "birch" {
		t.Errorf("after %+v comes %+v", first, next)
	}

	const head, acme17, acme18, birch17 = `^PARTITION +TENANT +ORDER +VALUE\n`, `\d +acme +o-17 +{"cents":4200}\n`, `\d +acme +o-18 +{"cents":990}\n`, `\d +birch +o-17 +{"cents":0}\n`
	for want, args := range map[string][]string{
		acme17 + birch17 + acme18: {},
		acme17 + birch17:          {"o-17"},
		acme17 + acme18:           {"--tenant", "acme"},
		birch17:                   {"o-17", "--tenant", "birch"},
	} {
		r := stagetest.Command[tooltest.Table](t, "", p.Flags(append([]string{group}, args...)...)...)
		if r.Status != cli.Done || !regexp.MustCompile(head+want+"$").MatchString(r.Out) {
			t.Errorf("table %q gives %+v", args, r)
		}
	}
	if r := stagetest.Command[tooltest.Table](t, "", p.Flags(group, "o-1")...); r.Status != cli.Findings {
		t.Errorf("an order that never came gives %+v", r)
	}
}
