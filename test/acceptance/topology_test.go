package acceptance

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lovoo/goka"

	"github.com/orderly/orderly/internal/stages/ingest"
	"github.com/orderly/orderly/internal/stages/routing"
	"github.com/orderly/orderly/internal/stages/sequencer"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/intake"
	"github.com/orderly/orderly/processors/rekey"
	"github.com/orderly/orderly/processors/sequence"
)

func TestTopologyPageMatchesTheGraphs(t *testing.T) {
	page, err := os.ReadFile("../../topology.md")
	if err != nil {
		t.Fatal(err)
	}
	source, err := ingest.Of(&topology.Source{Topic: "SOURCE"})
	if err != nil {
		t.Fatal(err)
	}
	stage, events := pipeline.Config{Address: pipeline.Address{Name: "NAME"}}, intake.Config{Source: "SOURCE"}
	var rows []string
	for _, graph := range []*goka.GroupGraph{
		must(rekey.Config{Stage: stage, Events: events}.Outline())(t),
		sequencer.Graph("NAME", source.Recorded(), sequence.Timeouts{}, nil),
		must(apply.Config{Stage: stage, ID: "ID", ToTopic: "OUTPUT"}.Outline())(t),
		must(apply.Config{Stage: stage, ID: "ID", ToTopic: "OUTPUT", InPlace: apply.InPlace{Config: events}}.Outline())(t),
		routing.Graph("NAME", source.Recorded(), nil),
	} {
		names := func(edges goka.Edges) string { return "`" + strings.Join(edges.Topics(), "` `") + "`" }
		rows = append(rows, fmt.Sprintf("| `%s` | %s | %s |", graph.Group(), names(graph.InputStreams()), names(graph.OutputStreams())))
		plan, err := pipeline.PlanFor("NAME", graph, 1, 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, topic := range plan.Topics {
			if name := strings.Replace(topic.Name, plan.Group+"-", "GROUP-", 1); !strings.Contains(string(page), "`"+name+"`") && !strings.Contains(string(page), "`"+topic.Name+"`") {
				t.Errorf("the page does not name %s", topic.Name)
			}
		}
	}
	if listed := regexp.MustCompile("(?m)^\\| `NAME[^|]+\\| `[^|]+\\| `[^|]+\\|").FindAllString(string(page), -1); !slices.Equal(listed, rows) {
		t.Errorf("the page has the stages\n%s\nand the graphs are\n%s", strings.Join(listed, "\n"), strings.Join(rows, "\n"))
	}
}
