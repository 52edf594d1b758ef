package pipeline_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// eachRuntimeFile visits the source of this package and of those under internal.
func eachRuntimeFile(t *testing.T, visit func(path string, file *ast.File)) {
	t.Helper()
	err := filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		inRuntime := filepath.Dir(path) == "." || strings.HasPrefix(path, "internal")
		if err != nil || !inRuntime || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err == nil {
			visit(filepath.ToSlash(path), file)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

// Embedding lets one part reach into another without saying so.
func TestNoRuntimeTypeEmbedsAnother(t *testing.T) {
	structs := 0
	eachRuntimeFile(t, func(path string, file *ast.File) {
		if path == "config.go" {
			return // users' settings embed groups of flags
		}
		ast.Inspect(file, func(n ast.Node) bool {
			if s, ok := n.(*ast.StructType); ok {
				structs++
				for _, field := range s.Fields.List {
					if len(field.Names) == 0 {
						t.Errorf("%s: a struct embeds %s; give the field a name", path, types.ExprString(field.Type))
					}
				}
			}
			return true
		})
	})
	if structs == 0 {
		t.Error("found no source")
	}
}

// The simulation is deterministic only while these parts take time as a parameter, and start no goroutine.
func TestTheSimulatedPartsHaveNoClockOrGoroutineOfTheirOwn(t *testing.T) {
	parts := []string{"window", "scheduler", "queue", "effects", "lane"}
	clock := []string{"time.Now", "time.Since", "time.Until", "time.Sleep", "time.After", "time.AfterFunc", "time.NewTimer", "wait.Sleep"}
	eachRuntimeFile(t, func(path string, file *ast.File) {
		if !slices.Contains(parts, filepath.Base(filepath.Dir(path))) {
			return
		}
		ast.Inspect(file, func(n ast.Node) bool {
			switch n := n.(type) {
			case *ast.FuncDecl:
				return n.Name.Name != "RealEnv"
			case *ast.GoStmt:
				t.Errorf("%s starts a goroutine", path)
			case *ast.SelectorExpr:
				if name := types.ExprString(n); slices.Contains(clock, name) {
					t.Errorf("%s uses %s", path, name)
				}
			}
			return true
		})
	})
}
