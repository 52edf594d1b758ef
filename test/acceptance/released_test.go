package acceptance

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// firstRelease is the commit whose documented API must keep working.
const firstRelease = "95e903b"

func TestTheExamplesOfTheFirstReleasePassInAnotherModule(t *testing.T) {
	t.Parallel()
	git := func(args ...string) string {
		return string(must(exec.CommandContext(t.Context(), "git", append([]string{"-C", root}, args...)...).Output())(t))
	}
	if exec.CommandContext(t.Context(), "git", "-C", root, "cat-file", "-e", firstRelease).Run() != nil {
		if os.Getenv("ORDERLY_TEST_REQUIRE_SERVERS") != "" {
			t.Fatalf("the clone lacks commit %s", firstRelease)
		}
		t.Skipf("needs git, and a clone that has commit %s", firstRelease)
	}

	dir := t.TempDir()
	write := func(path, text string) {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, path)), 0o700))
		check(t, os.WriteFile(filepath.Join(dir, path), []byte(text), 0o600))
	}
	var want []string
	for _, path := range strings.Fields(git("ls-tree", "-r", "--name-only", firstRelease)) {
		isPackageExample := filepath.Base(path) == "example_test.go"
		if !isPackageExample && !strings.HasPrefix(path, "examples/totals/") && !strings.HasPrefix(path, "examples/outbox/") {
			continue
		}
		text := git("show", firstRelease+":"+path)
		switch {
		case isPackageExample && path != "state/query/example_test.go":
			// One package for them costs one link. The query example declares a name that others import.
			path = "packages/" + strings.ReplaceAll(path, "/", "_")
			text = regexp.MustCompile(`(?m)^package \w+`).ReplaceAllString(text, "package packages")
			text = strings.ReplaceAll(text, "\nfunc Example", "\nfunc Example_"+strings.TrimSuffix(filepath.Base(path), "_example_test.go"))
		case path == "examples/outbox/outbox_test.go":
			text = onlyConformance(text)
		}
		write(path, text)
		for _, function := range regexp.MustCompile(`(?ms)^func ((?:Test|Example)\w*)\(.*?^}`).FindAllStringSubmatch(text, -1) {
			if strings.HasPrefix(function[1], "Test") || strings.Contains(function[0], "// Output:") {
				want = append(want, function[1])
			}
		}
	}

	out := otherModule(t, dir)("test", "-v", "-vet=off", "-ldflags=-s -w", "./...")
	if len(want) < 10 {
		t.Fatalf("found only %v", want)
	}
	for _, name := range want {
		if !strings.Contains(out, "--- PASS: "+name+" ") {
			t.Errorf("%s did not run:\n%s", name, out)
		}
	}
}

// onlyConformance keeps the one test of the outbox that the release's docs say can be copied, and its imports.
func onlyConformance(text string) string {
	text, _, _ = strings.Cut(text, "func TestMain")
	return regexp.MustCompile(`(?m)^\t"(database/sql|os|os/exec|syscall|.*/internal/.*)"\n`).ReplaceAllString(text, "")
}
