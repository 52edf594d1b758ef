package main

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/orderly/orderly/cmd/internal/applycmd"
	"github.com/orderly/orderly/cmd/internal/rekeycmd"
)

var update = flag.Bool("update", false, "write docs/flags.md anew")

const (
	referencePath = "../../docs/flags.md"
	// generated parts the page: what is above it is written by hand.
	generated = "<!-- The rest of this page is made from the code; testing.md says how. -->\n"
	// general is the section of shared flags that have no group in --help.
	general = "General"
)

func TestTheFlagReference(t *testing.T) {
	page, err := os.ReadFile(referencePath)
	if err != nil {
		t.Fatal(err)
	}
	intro, _, _ := strings.Cut(string(page), generated)
	want := intro + generated + newReference(models()...).String()
	if *update {
		if err := os.WriteFile(referencePath, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if string(page) != want {
		t.Error("docs/flags.md is out of date; run: go test ./cmd/orderly -run TestTheFlagReference -update")
	}
}

func models() []*kong.Application {
	return []*kong.Application{rekeycmd.Program().Model(), applycmd.Program().Model(), program().Model()}
}

// entry is a flag as the page shows it. Commands share a flag if all of this is equal.
type entry struct{ section, name, row string }

type reference struct {
	root     *kong.Node
	commands []*kong.Node
	// shared has the entries that are listed once, by section.
	shared map[string][]entry
}

func newReference(programs ...*kong.Application) *reference {
	r := &reference{root: programs[0].Node, shared: map[string][]entry{}}
	for _, p := range programs {
		if len(p.Children) == 0 {
			r.commands = append(r.commands, p.Node)
		}
		r.commands = append(r.commands, p.Leaves(true)...)
	}
	r.commands = slices.Compact(r.commands)
	uses := map[entry]int{}
	var all []entry
	for _, command := range r.commands {
		for _, e := range r.entries(command) {
			if uses[e]++; uses[e] == 1 {
				all = append(all, e)
			}
		}
	}
	// Of the flags with one name in a section, only the commonest is shared, so that the name is enough to find it.
	commonest := map[[2]string]entry{}
	for _, e := range all {
		if key := [2]string{e.section, e.name}; uses[e] > uses[commonest[key]] {
			commonest[key] = e
		}
	}
	for _, e := range all {
		least := 2
		if e.section == general {
			least = 6
		}
		if uses[e] >= least && commonest[[2]string{e.section, e.name}] == e {
			r.shared[e.section] = append(r.shared[e.section], e)
		}
	}
	return r
}

// entries returns a command's flags, less those that every program has.
func (r *reference) entries(command *kong.Node) (entries []entry) {
	for _, f := range slices.Concat(command.AllFlags(true)...) {
		if !isUniversal(f) {
			entries = append(entries, newEntry(f))
		}
	}
	return entries
}

func isUniversal(f *kong.Flag) bool {
	return slices.Contains([]string{"help", "config", "version", "completion"}, f.Name)
}

func newEntry(f *kong.Flag) entry {
	usage := "--" + f.Name
	switch {
	case f.IsBool():
	case f.PlaceHolder != "":
		usage += " " + f.PlaceHolder
	case f.Enum != "":
		usage += " " + strings.Join(slices.DeleteFunc(f.EnumSlice(), func(s string) bool { return s == "" }), "|")
	case f.Target.Type().String() == "time.Duration":
		usage += " DURATION"
	case f.Target.CanInt() || f.Target.CanUint() || f.Target.CanFloat():
		usage += " N"
	default:
		usage += " TEXT"
	}
	e := entry{section: general, name: "`--" + f.Name + "`", row: row(usage, f.Value)}
	if f.Group != nil && !isCommandGroup(f) {
		e.section = f.Group.Title
	}
	return e
}

// isCommandGroup reports whether a flag's group is only the one that orderly --help lists its command under.
func isCommandGroup(f *kong.Flag) bool {
	return slices.Contains([]string{"Try", "Look", "Repair", "Operate"}, f.Group.Title)
}

func row(usage string, v *kong.Value) string {
	initial := ""
	if v.Required {
		initial = "required"
	} else if v.Default != "" {
		initial = "`" + v.Default + "`"
	}
	return fmt.Sprintf("| `%s` | %s | %s |\n", strings.ReplaceAll(usage, "|", `\|`), initial, markdown(v.Help))
}

var markdown = strings.NewReplacer("|", `\|`, "<", `\<`, "*", `\*`, "__", `\_\_`, "$", `\$`, "\n", " ").Replace

func link(title, heading string) string {
	return fmt.Sprintf("[%s](#%s)", title, strings.ReplaceAll(strings.ToLower(heading), " ", "-"))
}

func (r *reference) String() string {
	const header = "| flag | default | meaning |\n|---|---|---|\n"
	var page strings.Builder
	page.WriteString("\n## Commands\n\n| command | does |\n|---|---|\n")
	for _, command := range r.commands {
		summary, _, _ := strings.Cut(command.Help, "\n")
		fmt.Fprintf(&page, "| %s | %s |\n", link(title(command), title(command)), markdown(summary))
	}
	page.WriteString("\nEvery command has:\n\n" + header)
	for _, f := range r.root.Flags {
		if isUniversal(f) {
			page.WriteString(newEntry(f).row)
		}
	}
	for _, command := range r.commands {
		fmt.Fprintf(&page, "\n### %s\n", title(command))
		var own string
		for _, argument := range command.Positional {
			own += row(argument.Summary(), argument)
		}
		entries := r.entries(command)
		for _, e := range entries {
			if !slices.Contains(r.shared[e.section], e) {
				own += e.row
			}
		}
		if own != "" {
			page.WriteString("\n" + header + own)
		}
		if sections := r.sectionsOf(entries); len(sections) > 0 {
			fmt.Fprintf(&page, "\nShared flags: %s.\n", strings.Join(sections, "; "))
		}
	}
	page.WriteString("\n## Shared flags\n")
	for _, section := range slices.Sorted(maps.Keys(r.shared)) {
		fmt.Fprintf(&page, "\n### %s\n\n%s", section, header)
		for _, e := range r.shared[section] {
			page.WriteString(e.row)
		}
	}
	return page.String()
}

// title is what one types to run a command.
func title(command *kong.Node) string {
	if command.Parent == nil {
		return command.Name
	}
	return title(command.Parent) + " " + command.Name
}

// sectionsOf links to each section that has some of the entries, and says which.
func (r *reference) sectionsOf(entries []entry) (sections []string) {
	for _, section := range slices.SortedFunc(maps.Keys(r.shared), cmp.Compare) {
		var has, lacks []string
		for _, e := range r.shared[section] {
			if slices.Contains(entries, e) {
				has = append(has, e.name)
			} else {
				lacks = append(lacks, e.name)
			}
		}
		switch name := link(section, section); {
		case len(has) == 0:
		case len(has) <= len(lacks) || section == general:
			sections = append(sections, strings.Join(has, ", ")+" of "+name)
		case len(lacks) == 0:
			sections = append(sections, name)
		default:
			sections = append(sections, name+" except "+strings.Join(lacks, ", "))
		}
	}
	return sections
}
