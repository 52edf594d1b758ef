package query

import (
	"bytes"
	"fmt"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/state/query"
)

// Paging is the flags for how much of a scan to print, and how.
type Paging struct {
	Limit int  `default:"1000" help:"The most to print; 0 is all."`
	JSON  bool `name:"json" help:"Print a JSON array."`
}

// Validate refuses a negative limit.
func (p Paging) Validate() error {
	if p.Limit < 0 {
		return fmt.Errorf("--limit is %d, and must be 0 or more", p.Limit)
	}
	return nil
}

// scan reads pages up to the limit, returns how many rows they had, and says on standard error how to go on.
// It prints page by page, as JSON or through show, so that its memory stays flat.
func scan[T any](streams *cli.IO, p Paging, after string, page func(after string, limit int) ([]T, string, error), show func([]T) error) (n int, err error) {
	array := jsonArray[T]{streams: streams}
	if p.JSON {
		show = array.add
	}
	for more := true; more; more = after != "" && (p.Limit == 0 || n < p.Limit) {
		limit := query.MaxLimit
		if p.Limit > 0 {
			limit = min(limit, p.Limit-n)
		}
		var rows []T
		if rows, after, err = page(after, limit); err != nil {
			return n, err
		}
		if err := show(rows); err != nil {
			return n, err
		}
		n += len(rows)
	}
	if p.JSON {
		err = array.end()
	}
	if after != "" {
		fmt.Fprintf(streams.Err, "There are more than these %d; go on with --after %s\n", p.Limit, cli.Text(after))
	}
	return n, err
}

// jsonArray prints in parts what [cli.JSON] would print of them all.
type jsonArray[T any] struct {
	streams *cli.IO
	part    bytes.Buffer
	begun   bool
}

const arrayEnd = "\n]\n"

func (a *jsonArray[T]) add(rows []T) error {
	if len(rows) == 0 {
		return nil
	}
	a.part.Reset()
	if err := cli.JSON(&cli.IO{Out: &a.part}, rows); err != nil {
		return err
	}
	text := bytes.TrimSuffix(a.part.Bytes(), []byte(arrayEnd))
	if a.begun {
		text[0] = ','
	}
	a.begun = true
	_, err := a.streams.Out.Write(text)
	return err
}

func (a *jsonArray[T]) end() error {
	if !a.begun {
		return cli.JSON(a.streams, []T{})
	}
	_, err := fmt.Fprint(a.streams.Out, arrayEnd)
	return err
}
