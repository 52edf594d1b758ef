package health

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/pipeline"
)

// judge turns facts into findings. It does no I/O.
type judge struct {
	address pipeline.Address
	Limits
}

// command returns a call of orderly on this pipeline. Its flags come after the address, so they may end with "--".
func (j judge) command(name string, args ...string) string {
	words := append([]string{"--brokers", strings.Join(j.address.Brokers, ","), "--name", j.address.Pipeline()}, args...)
	for i := range words {
		words[i] = cli.ShellWord(words[i])
	}
	return "orderly " + name + " " + strings.Join(words, " ")
}

// explain returns the command that explains a key's order, or else the one that lists the orders of a status.
func (j judge) explain(key []byte, status string) string {
	order, tenant, ok := orderkey.Split(key)
	// An id that a terminal would show with escapes cannot be pasted.
	if !ok || len(order) == 0 || cli.Text(order) != string(order) || cli.Text(tenant) != string(tenant) {
		return j.command("orders", "--status", status)
	}
	if len(tenant) == 0 {
		return j.command("get", "--", string(order))
	}
	return j.command("get", "--tenant="+string(tenant), "--", string(order))
}

func nameOf(key []byte) string {
	switch order, tenant, ok := orderkey.Split(key); {
	case !ok:
		return fmt.Sprintf("key %q", key)
	case len(order) == 0:
		return fmt.Sprintf("tenant %q", tenant)
	case len(tenant) == 0:
		return fmt.Sprintf("order %q", order)
	default:
		return fmt.Sprintf("order %q of tenant %q", order, tenant)
	}
}

func count(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(n) + " " + noun
}

// Span writes a duration to the second.
func Span(d time.Duration) string { return d.Round(time.Second).String() }

// String writes the number of events, and says if it is an estimate.
func (l Lag) String() string {
	if l.Estimated {
		return "about " + humanize.Comma(l.Events)
	}
	return humanize.Comma(l.Events)
}

// Age returns Seconds as a duration.
func (l Lag) Age() time.Duration { return time.Duration(l.Seconds * float64(time.Second)) }

// behind is a sentence about the backlog, with a space before it, or nothing.
func behind(l *Lag, noun string) string {
	if l == nil || l.Events == 0 {
		return ""
	}
	return fmt.Sprintf(" Waiting %ss: %v, the oldest for %s.", noun, l, Span(l.Age()))
}

// Words writes a cause for people.
func (c Cause) Words() string { return strings.ReplaceAll(string(c), "_", " ") }
