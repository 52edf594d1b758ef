package query

import (
	"strconv"
	"strings"
	"testing"

	"github.com/orderly/orderly/internal/cli"
)

func TestPagesJoinIntoOneArray(t *testing.T) {
	for _, pages := range [][][]int{{nil}, {{1}}, {{1, 2}, nil, {3}}, {nil, {1}, nil}} {
		var got, want strings.Builder
		all := []int{}
		n, err := scan(&cli.IO{Out: &got}, Paging{JSON: true}, "0", func(after string, _ int) ([]int, string, error) {
			i, err := strconv.Atoi(after)
			all = append(all, pages[i]...)
			if i+1 == len(pages) {
				return pages[i], "", err
			}
			return pages[i], strconv.Itoa(i + 1), err
		}, nil)
		if err != nil || cli.JSON(&cli.IO{Out: &want}, all) != nil || n != len(all) || got.String() != want.String() {
			t.Errorf("%v gives %d rows, %v and %q; want %q", pages, n, err, &got, &want)
		}
	}
}
