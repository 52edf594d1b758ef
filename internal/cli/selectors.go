package cli

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"

	"github.com/alecthomas/kong"
)

// selectors are the flags that say what a command acts on. Without one it acts on more, or on a default.
var selectors = []string{"name", "applier", "id", "group", "tenant", "order", "reason", "stage", "since", "until", "payload", "config", "sql-statement", "sql-table"}

// EmptySelector returns the error for a selector that was given with no value.
func EmptySelector(name string) error {
	return fmt.Errorf("%s is empty, as it would be from an unset variable; give it a value, or leave it out if that is what you mean", name)
}

// refuseRepeatedSelectors keeps a command from reporting success on only the last of them.
func refuseRepeatedSelectors(command *kong.Context) error {
	given := map[*kong.Flag]bool{}
	for _, path := range command.Path {
		flag := path.Flag
		switch {
		case flag == nil || path.Resolved || flag.IsCumulative():
		case !given[flag]:
			given[flag] = true
		case flag.Name == "source":
			return errors.New("--source is given twice, and only the last would be read; where several topics are allowed, join them with commas")
		case slices.Contains(selectors, flag.Name):
			return fmt.Errorf("--%s is given twice, and only the last would count; run the command once for each", flag.Name)
		}
	}
	return nil
}

// refuseEmptySelectors keeps an empty selector or argument from being taken for an absent one, wherever it comes from.
// It passes over a command with the tag readonly, and a flag with the tag empty:"checked", whose command must tell
// the two apart itself.
func refuseEmptySelectors(command *kong.Context, file *configFile) error {
	for node := command.Selected(); node != nil; node = node.Parent {
		if node.Tag != nil && node.Tag.Has("readonly") {
			return nil
		}
	}
	given := map[*kong.Flag]bool{}
	for _, path := range command.Path {
		if path.Positional != nil && isEmpty(path.Positional.Target) {
			return EmptySelector(path.Positional.Summary())
		}
		given[path.Flag] = !path.Resolved
	}
	for _, flag := range command.Flags() {
		if !slices.Contains(selectors, flag.Name) {
			continue
		}
		key, inFile := file.values[flag.Name]
		variable := slices.IndexFunc(flag.Envs, func(name string) bool { _, set := os.LookupEnv(name); return set })
		source := "--" + flag.Name
		switch {
		case given[flag]:
		case inFile && (variable < 0 || os.Getenv(flag.Envs[variable]) == ""):
			source = fmt.Sprintf("%s on line %d of --config", flag.Name, key.Line)
			if key.Tag == "!!null" {
				return EmptySelector(source)
			}
		case variable >= 0 && flag.Name != "config": // clearing that variable is the way to use no file
			source = "$" + flag.Envs[variable]
		default:
			continue
		}
		if isEmpty(flag.Target) && flag.Tag.Get("empty") != "checked" {
			return EmptySelector(source)
		}
	}
	return nil
}

// isEmpty reports whether a value is empty text, or a list that is empty or has any.
func isEmpty(value reflect.Value) bool {
	value = reflect.Indirect(value)
	switch value.Kind() {
	case reflect.String:
		return value.Len() == 0
	case reflect.Slice:
		for _, element := range value.Seq2() {
			if isEmpty(element) {
				return true
			}
		}
		return value.Len() == 0
	default:
		return false
	}
}
