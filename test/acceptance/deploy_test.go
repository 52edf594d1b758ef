package acceptance

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
	"go.yaml.in/yaml/v3"

	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/rekey"
	"github.com/orderly/orderly/test/stagetest"
)

// binaries has the flags of the commands that the deployment files start.
type binaries struct {
	Rekey struct {
		rekey.Config
		cli.Service
	} `cmd:""`
	Apply struct {
		apply.Config
		cli.Service
	} `cmd:""`
	Orderly struct {
		Load  tooltest.Load  `cmd:""`
		Audit tooltest.Audit `cmd:""`
	} `cmd:""`
}

func parseCommand(args []string) error {
	_, err := kong.Must(new(binaries)).Parse(append(args, "--brokers=kafka:9092"))
	return err
}

// commandsIn returns the lists under the key "command".
func commandsIn(node *yaml.Node) (commands [][]string) {
	for i, child := range node.Content {
		var args []string
		if i > 0 && node.Content[i-1].Value == "command" && child.Decode(&args) == nil {
			commands = append(commands, args)
		}
		commands = append(commands, commandsIn(child)...)
	}
	return commands
}

func TestDeploymentFilesUseFlagsThatExist(t *testing.T) {
	t.Parallel()
	var variables []string
	check(t, kong.Visit(kong.Must(new(binaries), kong.DefaultEnvars("ORDERLY")).Model, func(node kong.Visitable, next kong.Next) error {
		if flag, ok := node.(*kong.Flag); ok {
			variables = append(variables, flag.Envs...)
		}
		return next(nil)
	}))
	for name, want := range map[string]int{"Dockerfile": 0, "compose.yaml": 4, "kubernetes/rekey.yaml": 1, "kubernetes/apply.yaml": 1, "kubernetes/kustomization.yaml": 0} {
		text := must(os.ReadFile(filepath.Join(root, "deploy", name)))(t)
		for _, variable := range regexp.MustCompile(`ORDERLY_\w+`).FindAllString(string(text), -1) {
			if !slices.Contains(variables, variable) {
				t.Errorf("%s sets %s, which no flag has", name, variable)
			}
		}
		var commands [][]string
		for decoder := yaml.NewDecoder(bytes.NewReader(text)); strings.HasSuffix(name, ".yaml"); {
			var document yaml.Node
			err := decoder.Decode(&document)
			if errors.Is(err, io.EOF) {
				break
			}
			check(t, err)
			commands = append(commands, commandsIn(&document)...)
		}
		if len(commands) != want {
			t.Errorf("%s has %d commands, want %d", name, len(commands), want)
		}
		for _, args := range commands {
			if err := parseCommand(args); err != nil {
				t.Errorf("%s: %q: %v", name, args, err)
			}
		}
	}
	stagetest.Refused(t, parseCommand([]string{"rekey", "--source=a", "--listen-on=1"}), "--listen-on")
}
