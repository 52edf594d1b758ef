package acceptance

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/orderly/orderly"

// The linter sees only direct imports. This also covers what the runtime reaches through internal/.
func TestTheRuntimeDependsOnNothingAboutOrders(t *testing.T) {
	t.Parallel()
	listed := strings.Fields(string(must(exec.CommandContext(t.Context(), "go", "list", "-deps", module+"/pipeline").Output())(t)))
	if !slices.Contains(listed, module+"/internal/catalog") {
		t.Fatalf("the list lacks the catalog: %v", listed)
	}
	for _, dependency := range listed {
		for _, aboutOrders := range []string{"codecs", "state/order", "state/query", "processors", "internal/topology", "cmd", "test"} {
			if strings.HasPrefix(dependency, module+"/"+aboutOrders) {
				t.Errorf("package pipeline depends on %s", dependency)
			}
		}
	}
}
