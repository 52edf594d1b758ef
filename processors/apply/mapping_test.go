package apply_test

import (
	"testing"

	"github.com/orderly/orderly/cmd/orderly/tooltest"
	"github.com/orderly/orderly/processors/apply"
	"github.com/orderly/orderly/processors/sink"
)

func TestARestartCannotLosePartOfAMapping(t *testing.T) {
	n := newNotebook(t)
	n.query("CREATE TABLE t (order_id TEXT PRIMARY KEY, note TEXT, version INTEGER); SELECT ''")
	mapped := func(deletes string, columns ...string) apply.Config {
		config := n.applier(true)
		config.Sink.Statement, config.Sink.Table, config.Sink.Mode, config.Sink.Mapping.Columns = "", "t", sink.Columns, columns
		if deletes != "" {
			config.Sink.Mapping.Deletes = []string{deletes}
		}
		return config
	}
	filtered := mapped("erased")
	filtered.Types = []string{"paid"}
	refusedToOpen(t, filtered, "add it to --types")
	n.Produce(noted(n.Pipeline, "o", "1", "one"))
	n.Start(mapped("erased")).Drain().Stop()

	refusedToOpen(t, mapped(""), "--sql-delete erased")
	refusedToOpen(t, mapped("erased", "order_id=@order", "version=@version"), "note=none")
	n.query("ALTER TABLE t RENAME note TO remark; SELECT ''")
	refusedToOpen(t, mapped("erased"), "remark=PLACE")

	renamed := mapped("none", "remark=note", "gone=none")
	renamed.Sink.Mapping.Row = "."
	n.Produce(noted(n.Pipeline, "o", "2", "two"))
	n.Start(renamed).Drain().Stop()
	if got := n.query("SELECT remark || version FROM t"); got != "two2" {
		t.Errorf("the row has %s", got)
	}
	command[tooltest.Audit](n.Pipeline, "--sink", "sqlite:"+n.path)
}
