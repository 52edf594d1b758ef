package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
)

var (
	codeBlock  = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")
	inlineCode = regexp.MustCompile("`([^`]+)`")
	pageLink   = regexp.MustCompile(`\]\(([^):]+)\)`)
	heading    = regexp.MustCompile(`(?m)^#+ (.+)$`)
	notInSlug  = regexp.MustCompile(`[^\w -]`)
	// shellNoise is quoted text, comments and line continuations.
	shellNoise = regexp.MustCompile(`"[^"]*"|'[^'\n]*'|(?m:(^| )#.*)|\\\n`)
	commandEnd = regexp.MustCompile(`[\n|&;]`)
)

func TestTheManualsLinksAndCommands(t *testing.T) {
	pages, err := filepath.Glob("../../docs/*.md")
	if err != nil || len(pages) == 0 {
		t.Fatalf("found %d pages: %v", len(pages), err)
	}
	for _, path := range append(pages, "../../README.md", "../../topology.md") {
		page, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, link := range deadLinks(filepath.Dir(path), string(page)) {
			t.Errorf("%s links to %s, which does not exist", path, link)
		}
		for _, command := range unknownCommands(string(page)) {
			t.Errorf("%s has %q, which does not exist", path, command)
		}
	}
}

func TestTheManualsChecksCanFail(t *testing.T) {
	const page = "# `A` page\n[a](#a-page) [b](#gone) [c](flags.md#rekey) [d](flags.md#gone) [e](gone.md) [f](https://example.com)\n" +
		"`orderly gone`, `orderly work --ledger URL`, `orderly route gone`, `orderly get o-1 --json`\n" +
		"```sh\nrekey --source \"a --b\" \\\n  --sink x # --c\napply --sink x | jq --arg\n```\n"
	if got, want := deadLinks("../../docs", page), []string{"#gone", "flags.md#gone", "gone.md"}; !slices.Equal(got, want) {
		t.Errorf("dead links: got %q, want %q", got, want)
	}
	if got, want := unknownCommands(page), []string{"rekey --sink", "orderly gone", "orderly route gone"}; !slices.Equal(got, want) {
		t.Errorf("unknown commands: got %q, want %q", got, want)
	}
}

// deadLinks returns the relative links of a page in dir whose file or heading is missing.
func deadLinks(dir, page string) (dead []string) {
	for _, link := range pageLink.FindAllStringSubmatch(inlineCode.ReplaceAllString(codeBlock.ReplaceAllString(page, ""), ""), -1) {
		file, anchor, _ := strings.Cut(link[1], "#")
		target := []byte(page)
		var err error
		switch {
		case anchor == "":
			_, err = os.Stat(filepath.Join(dir, file))
		case file != "":
			target, err = os.ReadFile(filepath.Join(dir, file))
		}
		if err != nil || anchor != "" && !slices.Contains(anchors(string(target)), anchor) {
			dead = append(dead, link[1])
		}
	}
	return dead
}

func anchors(page string) (slugs []string) {
	for _, h := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		slugs = append(slugs, strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-"))
	}
	return slugs
}

// unknownCommands returns the subcommands and flags that a page shows, and that their program does not have.
func unknownCommands(page string) (unknown []string) {
	var snippets []string
	for _, block := range codeBlock.FindAllStringSubmatch(page, -1) {
		if block[1] == "sh" {
			snippets = append(snippets, block[2])
		}
	}
	for _, code := range inlineCode.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		snippets = append(snippets, strings.ReplaceAll(code[1], "\n", " "))
	}
	programs := models()
	for _, snippet := range snippets {
		for _, line := range commandEnd.Split(shellNoise.ReplaceAllString(snippet, " "), -1) {
			words := strings.Fields(line)
			for _, p := range programs {
				if len(words) > 0 && words[0] == p.Name {
					unknown = append(unknown, unknownWords(p.Node, words[1:])...)
				}
			}
		}
	}
	return unknown
}

func unknownWords(command *kong.Node, words []string) (unknown []string) {
	for len(command.Children) > 0 && len(words) > 0 && !strings.HasPrefix(words[0], "-") {
		i := slices.IndexFunc(command.Children, func(child *kong.Node) bool { return child.Name == words[0] })
		if i < 0 {
			return []string{title(command) + " " + words[0]}
		}
		command, words = command.Children[i], words[1:]
	}
	if command.DefaultCmd != nil {
		command = command.DefaultCmd
	}
	flags := slices.Concat(command.AllFlags(false)...)
	for _, word := range words {
		name, isFlag := strings.CutPrefix(strings.Trim(word, "[]"), "--")
		name, _, _ = strings.Cut(name, "=")
		if isFlag && !slices.ContainsFunc(flags, func(f *kong.Flag) bool { return f.Name == name }) {
			unknown = append(unknown, title(command)+" --"+name)
		}
	}
	return unknown
}
