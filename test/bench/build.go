package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// prepare builds every contender, so that a later run with the same --bin starts at once.
func (r *rig) prepare(ctx context.Context) (err error) {
	for _, pkg := range []string{
		"cmd/rekey", "cmd/apply", "cmd/orderly", "test/bench/slow", "test/bench/jobs", "test/bench/franz", "test/bench/plaingoka",
		"examples/revenue", "examples/unpaid",
	} {
		_, buildErr := r.goCommand(ctx, pkg)
		err = errors.Join(err, buildErr)
	}
	for _, c := range []contender{streams(), streamsRevenue(), flink(), shareConsumer("pooled", 1, 0)} {
		if !r.skips(c) {
			_, buildErr := r.javaCommand(ctx, c.java, nil)
			err = errors.Join(err, buildErr)
		}
	}
	return err
}

// build runs a command in the module's directory, unless its product is there.
func (r *rig) build(ctx context.Context, product string, args ...string) error {
	_, err := os.Stat(product)
	if err == nil && !r.Prepare {
		return nil
	}
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir = r.root
	out, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}

// goCommand builds a package of this module and returns its binary.
func (r *rig) goCommand(ctx context.Context, pkg string) (string, error) {
	binary := filepath.Join(r.Bin, filepath.Base(pkg))
	return binary, r.build(ctx, binary, "go", "build", "-o", binary, "./"+pkg)
}

// javaCommand builds a Java peer and returns its command line.
func (r *rig) javaCommand(ctx context.Context, peer string, options []string) ([]string, error) {
	out := filepath.Join(r.Bin, peer)
	classpath := filepath.Join(out, "classpath")
	err := r.build(ctx, classpath, "mvn", "--quiet", "--batch-mode", "--file", "test/bench/java", "-Dpeer="+peer, "-Dout="+out, "compile")
	if err != nil {
		return nil, err
	}
	libraries, err := os.ReadFile(classpath)
	java := "java"
	if r.JavaHome != "" {
		java = filepath.Join(r.JavaHome, "bin", java)
	}
	return slices.Concat([]string{java}, options, []string{
		"--enable-native-access=ALL-UNNAMED", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-XX:-UseDynamicNumberOfCompilerThreads", // so that their CPU can be read
		"-Djava.io.tmpdir=" + r.dir,              // where native libraries are unpacked
		"-cp", filepath.Join(out, "classes") + string(os.PathListSeparator) + string(libraries),
		"peers." + peer + ".Main",
	}), err
}
