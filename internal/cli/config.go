package cli

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
	"go.yaml.in/yaml/v3"
)

// configFile gives flags their values from the file that --config names.
type configFile struct {
	values map[string]yaml.Node
	err    error
}

func (*configFile) Validate(*kong.Application) error { return nil }

func (f *configFile) Resolve(ctx *kong.Context, _ *kong.Path, flag *kong.Flag) (any, error) {
	if f.values == nil {
		f.err = f.load(ctx)
	}
	node, ok := f.values[flag.Name]
	inEnvironment := slices.ContainsFunc(flag.Envs, func(name string) bool { return os.Getenv(name) != "" })
	switch {
	case !ok || inEnvironment || node.Tag == "!!null":
		return nil, nil
	case node.Kind == yaml.ScalarNode:
		return node.Value, nil // as text, so that 007 stays 007
	case node.Kind == yaml.SequenceNode && flag.IsSlice():
		var list []any
		err := node.Decode(&list)
		return list, err
	default:
		return nil, fmt.Errorf("line %d of --config must be a single value; quote it if it has brackets or a colon", node.Line)
	}
}

func (f *configFile) load(ctx *kong.Context) error {
	f.values = map[string]yaml.Node{}
	var path string
	for _, flag := range ctx.Flags() {
		if flag.Name == "config" {
			path, _ = ctx.FlagValue(flag).(string)
		}
	}
	if path == "" {
		return nil
	}
	data, err := os.ReadFile(path)
	var values map[string]yaml.Node
	if err == nil {
		err = yaml.Unmarshal(data, &values)
	}
	if err != nil {
		return fmt.Errorf("--config %s: %w", path, err)
	}
	known := map[string]bool{}
	_ = kong.Visit(ctx.Model, func(node kong.Visitable, next kong.Next) error { // it never fails
		if flag, ok := node.(*kong.Flag); ok {
			known[flag.Name] = true
		}
		return next(nil)
	})
	for _, key := range slices.Sorted(maps.Keys(values)) {
		name := strings.ReplaceAll(key, "_", "-")
		if !known[name] || slices.Contains([]string{"config", "help", "version", "completion"}, name) {
			return fmt.Errorf("--config %s, line %d: unknown key %q", path, values[key].Line, key)
		}
		f.values[name] = values[key]
	}
	return nil
}
