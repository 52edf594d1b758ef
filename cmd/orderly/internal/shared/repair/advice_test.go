package repair

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestEveryDocumentedReasonHasAdviceOfItsOwn(t *testing.T) {
	page, err := os.ReadFile("../../../../../docs/repair.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "| code | cause | what to do |\n")
	table, _, _ = strings.Cut(table, "\n\n")
	codes := regexp.MustCompile("(?m)(?:^\\| |`, )`(\\w+)").FindAllStringSubmatch(table, -1)
	if len(codes) < 30 {
		t.Fatalf("the page has only %d reason codes", len(codes))
	}
	for _, code := range codes {
		if Advice(code[1]) == Advice("a user's own") {
			t.Errorf("%s has no advice", code[1])
		}
	}
}
