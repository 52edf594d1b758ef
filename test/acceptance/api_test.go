package acceptance

import (
	"flag"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var updateAPI = flag.Bool("update-api", false, "write testdata/api.txt from the code")

const apiFile = "testdata/api.txt"

// publicPackages reads the types of the packages that users import from the compiler's export data.
func publicPackages(t *testing.T) (public []*types.Package) {
	list := exec.CommandContext(t.Context(), "go", "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}",
		"./codecs/...", "./pipeline/...", "./processors/...", "./state/...")
	list.Dir, list.Stderr = root, t.Output()
	exports := map[string]string{}
	for line := range strings.Lines(string(must(list.Output())(t))) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[path] = file
	}
	reader := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	for path := range exports {
		if strings.HasPrefix(path, module+"/") && !strings.Contains(path, "/internal/") {
			public = append(public, must(reader.Import(path))(t))
		}
	}
	return public
}

// declarations has a line for each exported name of a package, and for each exported field and method of its types.
func declarations(pkg *types.Package) (lines []string) {
	qualify := func(other *types.Package) string {
		switch {
		case other == pkg:
			return ""
		case strings.Contains(other.Path(), "/internal/"):
			return "internal/" + other.Name()
		}
		return other.Name()
	}
	add := func(name string, parts ...string) {
		lines = append(lines, strings.TrimPrefix(pkg.Path(), module+"/")+"."+name+" "+strings.Join(parts, " "))
	}
	for _, name := range pkg.Scope().Names() {
		object := pkg.Scope().Lookup(name)
		typeName, isType := object.(*types.TypeName)
		switch {
		case !object.Exported():
			continue
		case !isType:
			add(name, types.TypeString(object.Type(), qualify))
			continue
		case typeName.IsAlias():
			add(name, "=", types.TypeString(types.Unalias(object.Type()), qualify))
		}
		if fields, ok := object.Type().Underlying().(*types.Struct); ok {
			if !typeName.IsAlias() {
				add(name, "struct")
			}
			for field := range fields.Fields() {
				if field.Exported() {
					add(name+"."+field.Name(), types.TypeString(field.Type(), qualify))
				}
			}
		} else if !typeName.IsAlias() {
			add(name, types.TypeString(object.Type().Underlying(), qualify))
		}
		for method := range types.NewMethodSet(types.NewPointer(object.Type())).Methods() {
			// A method that an exported embedded type brings is listed with that type.
			if method.Obj().Exported() && (len(method.Index()) == 1 || !ofExportedType(method.Obj())) {
				add(name+"."+method.Obj().Name(), types.TypeString(method.Type(), qualify))
			}
		}
	}
	return lines
}

func ofExportedType(method types.Object) bool {
	receiver := method.(*types.Func).Signature().Recv().Type()
	if pointer, ok := receiver.(*types.Pointer); ok {
		receiver = pointer.Elem()
	}
	named, ok := receiver.(*types.Named)
	return ok && named.Obj().Exported()
}

func TestThePublicAPI(t *testing.T) {
	t.Parallel()
	var lines []string
	for _, pkg := range publicPackages(t) {
		lines = append(lines, declarations(pkg)...)
	}
	slices.Sort(lines)

	t.Run("shows no internal types without an alias", func(t *testing.T) {
		internal := regexp.MustCompile(`internal/\w+\.\w+`)
		aliased := map[string]bool{"internal/formats.Header": true} // itself an alias, of franz-go's type
		for _, line := range lines {
			if _, target, isAlias := strings.Cut(line, " = "); isAlias {
				aliased[target] = true
			}
		}
		for _, line := range lines {
			if slices.ContainsFunc(internal.FindAllString(line, -1), func(name string) bool { return !aliased[name] }) {
				t.Errorf("users cannot name a type in: %s", line)
			}
		}
	})

	t.Run("is as listed", func(t *testing.T) {
		if *updateAPI {
			check(t, os.WriteFile(apiFile, []byte(strings.Join(lines, "\n")+"\n"), 0o644))
		}
		listed := strings.Split(strings.TrimSpace(string(must(os.ReadFile(apiFile))(t))), "\n")
		for change, sides := range map[string][2][]string{"added": {lines, listed}, "removed": {listed, lines}} {
			for _, line := range sides[0] {
				if !slices.Contains(sides[1], line) {
					t.Errorf("%s: %s", change, line)
				}
			}
		}
		if t.Failed() {
			t.Log("if that is meant, run: go test ./test/acceptance -run TestThePublicAPI -update-api")
		}
	})
}
