package inspect_test

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/orderly/orderly/cmd/orderly/internal/inspect"
	"github.com/orderly/orderly/cmd/orderly/internal/run"
	"github.com/orderly/orderly/internal/cli"
	"github.com/orderly/orderly/test/stagetest"
)

// rounds writes some events of each of some orders, a round at a time; n counts all events.
func rounds(orders, each int, event func(o, v, n int) string) string {
	var text strings.Builder
	for n := range orders * each {
		text.WriteString(event(n%orders, 1+n/orders, n) + "\n")
	}
	return text.String()
}

// again repeats some lines of a text at its end.
func again(text string, change *strings.Replacer, lines ...int) string {
	all := strings.SplitAfter(text, "\n")
	for _, line := range lines {
		text += change.Replace(all[line])
	}
	return text
}

var (
	f      = fmt.Sprintf
	stages = [...]string{1: "created", "paid", "shipped", "delivered"}
	same   = strings.NewReplacer()
)

func at(n int) string { return f("2026-03-02T09:%02d:%02dZ", n/60, n%60) }

func quote(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted)
}

// dumped is a line of `kcat -J`.
func dumped(key, value string, headers ...string) string {
	list, _ := json.Marshal(append([]string{}, headers...))
	return f(`{"topic":"t","partition":0,"offset":7,"tstype":"create","ts":1772442000000,"broker":1,"headers":%s,"key":%s,"payload":%s}`, list, quote(key), quote(value))
}

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return packed.String()
}

func postgres(op, before, after string, lsn int) string {
	return f(`{"before":%s,"after":%s,"source":{"connector":"postgresql","db":"sales","schema":"public","table":"orders","lsn":%d},"op":%q,"ts_ms":555}`, before, after, lsn, op)
}

func mysql(op, before, after string, pos int) string {
	return f(`{"schema":{"type":"struct"},"payload":{"before":%s,"after":%s,"source":{"connector":"mysql","db":"sales","table":"orders","file":"binlog.%06d","pos":%d,"row":0},"op":%q,"ts_ms":555}}`,
		before, after, 9+pos/1000, 4+pos%1000, op)
}

func plainEvent(o, v, n int) string {
	return f(`{"event_id":"e%d","tenant_id":"north","order_id":"o%d","version":%d}`, n, o, v)
}

const plainFlags = "--tenant-field tenant_id --order-field order_id --version-field version --event-id-field event_id --versions dense"

// shapes has two inputs or more for each way to misread events. counts are released, duplicates, quarantined and orders.
var shapes = []struct {
	name, input, flags string
	counts             [4]int
}{
	{"a row's id is no event id/snapshot", rounds(30, 1, func(o, _, _ int) string { return f(`{"id":%d,"order_ref":"R-%d","state":"open"}`, 70+o, o) }) +
		`{"id":75,"order_ref":"R-5","state":"closed"}`,
		"--tenant-field none --order-field id --event-id-field none --versions arrival", [4]int{31, 0, 0, 30}},
	{"a row's id is no event id/uuid", rounds(25, 1, func(o, _, _ int) string { return f(`{"uuid":"u-%d","orderId":%d,"paid":0}`, o, o) }) +
		`{"uuid":"u-3","orderId":3,"paid":1}`,
		"--tenant-field none --order-field orderId --event-id-field none --versions arrival", [4]int{26, 0, 0, 25}},

	{"a shared key is no event id/request", rounds(4, 3, func(o, v, n int) string {
		return f(`{"id":"ev%d","created":%d,"type":"charge.%s","data":{"object":{"id":"ch%d"}},"request":{"idempotency_key":"k%d"}}`, n, 1772442000+n, stages[v], o, min(n, 10))
	}), "--tenant-field none --order-field data.object.id --version-field created --event-id-field id --versions increasing", [4]int{12, 0, 0, 4}},
	{"a shared key is no event id/subscription", rounds(4, 3, func(o, v, n int) string {
		return f(`{"uuid":"ev%d","webhook_id":"hook%d","order_id":%d,"step":%q}`, n, n%2, o, stages[v])
	}), "--tenant-field none --order-field order_id --event-id-field uuid --versions arrival", [4]int{12, 0, 0, 4}},

	{"an envelope's id is no order id/resource", rounds(3, 3, func(o, v, n int) string {
		return f(`{"id":"N-%d","event_version":"1.0","create_time":%q,"resource":{"id":"P%d","status":%q}}`, n, at(n), o, stages[v])
	}), "--tenant-field none --order-field resource.id --version-field create_time --event-id-field id --versions increasing", [4]int{9, 0, 0, 3}},
	{"an envelope's id is no order id/entity", rounds(3, 3, func(o, v, n int) string {
		return f(`{"id":%d,"occurred_at":%q,"content":{"entity":{"id":"P%d"},"buyer":{"id":%d}},"kind":%q}`, 900+n, at(n), o, o/2, stages[v])
	}), "--tenant-field none --order-field content.entity.id --version-field occurred_at --event-id-field id --versions increasing", [4]int{9, 0, 0, 3}},

	{"a batch's id is no order id/several rows", rounds(3, 2, func(o, v, n int) string {
		return f(`{"id":%d,"database":"sales","table":"orders","pkNames":["id"],"isDdl":false,"type":%q,"es":%d,"ts":5,"data":[{"id":"%d","state":%q}]}`,
			n/2, []string{1: "INSERT", "UPDATE"}[v], 1772442000000+1000*n, o, stages[v])
	}) + `{"id":9,"database":"sales","table":"orders","pkNames":["id"],"isDdl":false,"type":"DELETE","es":1772442090000,"ts":5,"data":[{"id":"0"},{"id":"1"}]}`,
		"--format canal", [4]int{6, 0, 1, 3}},
	{"a batch's id is no order id/another key", again(rounds(3, 2, func(o, v, n int) string {
		return f(`{"id":41,"database":"sales","table":"purchases","pkNames":["no"],"isDdl":false,"type":%q,"es":%d,"ts":5,"data":[{"no":"%d","state":%q}]}`,
			[]string{1: "INSERT", "UPDATE"}[v], 1772442000000+1000*n, o, stages[v])
	}), strings.NewReplacer(`"id":41`, `"id":1`, `"ts":5`, `"ts":6`), 1, 4), "--format canal", [4]int{6, 2, 0, 3}},

	{"another order's id/customer", rounds(4, 3, func(o, v, n int) string {
		return f(`{"id":%d,"state":%q,"updated_at":%q,"customer":{"id":%d,"last_order_id":%d}}`, 300+o, stages[v], at(n), o/2, 301+o/2*2)
	}), "--tenant-field none --order-field id --version-field updated_at --event-id-field none --versions increasing", [4]int{12, 0, 0, 4}},
	{"another order's id/parent", rounds(4, 3, func(o, v, n int) string {
		return f(`{"orderNumber":"A%d","parentOrderId":"B%d","modifiedAt":%q,"state":%q}`, o, o/2, at(n), stages[v])
	}), "--tenant-field none --order-field orderNumber --version-field modifiedAt --event-id-field none --versions increasing", [4]int{12, 0, 0, 4}},

	{"another order's id/a refund's own id", rounds(4, 3, func(o, v, _ int) string {
		if v == 3 {
			return f(`{"id":%d,"order_id":%d,"cents":5}`, 800+o, o)
		}
		return f(`{"id":%d,"state":%q}`, o, stages[v])
	}), "--tenant-field none --order-field order_id,id --event-id-field none --versions arrival", [4]int{12, 0, 0, 4}},

	{"a database for each tenant/Maxwell", rounds(4, 2, func(o, v, n int) string {
		return f(`{"database":"site%d","table":"orders","type":%q,"ts":%d,"xid":%d,"commit":true,"data":{"id":%d,"state":%q}}`,
			o%2, []string{1: "insert", "update"}[v], 1772442000+n, n, o/2, stages[v])
	}), "--format maxwell", [4]int{8, 0, 0, 4}},
	{"a database for each tenant/no known format", rounds(4, 3, func(o, v, _ int) string { return f(`{"db_name":"c%d","order_id":%d,"type":%q}`, o%2, o/2, stages[v]) }),
		"--tenant-field db_name --order-field order_id --event-id-field none --versions arrival", [4]int{12, 0, 0, 4}},

	{"a delete has only the key/zeros", rounds(3, 2, func(o, v, n int) string {
		return postgres("cu"[v-1:v], "null", f(`{"id":%d,"store_id":%d,"state":%q}`, o+1, 40+o, stages[v]), 500+n)
	}) + postgres("d", `{"id":2,"store_id":0,"state":""}`, "null", 600), "--format debezium", [4]int{7, 0, 0, 3}},
	{"a delete has only the key/nulls", rounds(3, 2, func(o, v, n int) string {
		return postgres("cu"[v-1:v], "null", f(`{"id":%d,"tenant_id":"t%d","state":%q}`, o+1, o%2, stages[v]), 500+n)
	}) + postgres("d", `{"id":2,"tenant_id":null,"state":null}`, "null", 600), "--format debezium", [4]int{7, 0, 0, 3}},

	{"a connector's replay/Postgres", again(rounds(3, 3, func(o, v, n int) string {
		return postgres("cuu"[v-1:v], "null", f(`{"id":%d,"state":%q}`, o, stages[v]), 500+n)
	}), strings.NewReplacer("555", "777"), 5, 6, 7, 8), "--format debezium", [4]int{9, 4, 0, 3}},
	{"a connector's replay/MySQL", again(rounds(3, 3, func(o, v, n int) string {
		return mysql("cuu"[v-1:v], "null", f(`{"id":%d,"state":%q}`, o, stages[v]), 300*n)
	}), strings.NewReplacer("555", "777"), 5, 6, 7, 8), "--format debezium", [4]int{9, 4, 0, 3}},

	{"an epoch time/seconds", again(rounds(3, 3, func(o, v, n int) string {
		return f(`{"store_id":"5","created_at":%d,"data":{"id":%d,"status":%q}}`, 1772442000+7*n, o, stages[v])
	}), same, 3), "--tenant-field store_id --order-field data.id --version-field created_at --event-id-field none --versions increasing", [4]int{9, 1, 0, 3}},
	{"an epoch time/milliseconds with any name", again(rounds(3, 3, func(o, v, n int) string {
		return f(`{"order_id":%d,"when":%d,"status":%q}`, o, 1772442000000+int64(n), stages[v])
	}), same, 4), "--tenant-field none --order-field order_id --version-field when --event-id-field none --versions increasing", [4]int{9, 1, 0, 3}},

	{"a version that never moves/envelope", rounds(3, 3, func(o, v, n int) string {
		return f(`{"version":"0","id":"b%d","detail-type":%q,"time":%q,"detail":{"order_id":"o%d"}}`, n, stages[v], at(n), o)
	}), "--tenant-field none --order-field detail.order_id --version-field time --event-id-field id --versions increasing", [4]int{9, 0, 0, 3}},
	{"a version that never moves/no other", rounds(3, 3, func(o, v, n int) string {
		return f(`{"version":1,"event_id":%d,"order_id":%d,"type":%q}`, n, o, stages[v])
	}), "--tenant-field none --order-field order_id --event-id-field event_id --versions arrival", [4]int{9, 0, 0, 3}},

	{"a path for each type/nested", rounds(2, 3, func(o, v, n int) string {
		return f(`{"merchant_id":"m","event_id":"e%d","data":{"object":{%q:{"order_id":"o%d","version":%d}}}}`, n, []string{1: "opened", "changed", "changed"}[v], o, v)
	}), "--tenant-field merchant_id --order-field data.object.changed.order_id,data.object.opened.order_id " +
		"--version-field data.object.changed.version,data.object.opened.version --event-id-field event_id --versions dense", [4]int{6, 0, 0, 2}},
	{"a path for each type/other names", rounds(2, 3, func(o, v, _ int) string {
		return f([]string{1: `{"seq":%d,"order":{"id":%d}}`, `{"seq":%d,"payment":{"order_id":%d}}`, `{"seq":%d,"parcel":{"orderId":%d}}`}[v], v, o)
	}), "--tenant-field none --order-field order.id,parcel.orderId,payment.order_id --version-field seq --event-id-field none --versions dense", [4]int{6, 0, 0, 2}},

	{"typed wrappers/DynamoDB", rounds(2, 3, func(o, v, n int) string {
		image := f(`,"NewImage":{"pk":{"S":"o%d"},"tenant":{"S":"t"}}`, o)
		if v == 3 {
			image = ""
		}
		return f(`{"eventID":"d%d","eventName":%q,"dynamodb":{"Keys":{"pk":{"S":"o%d"}},"SequenceNumber":"71000000000000000000%d00"%s}}`, n, []string{1: "INSERT", "MODIFY", "REMOVE"}[v], o, n, image)
	}), "--format dynamodb", [4]int{6, 0, 0, 2}},
	{"typed wrappers/Avro's JSON", rounds(2, 3, func(o, v, _ int) string {
		return f(`{"order":{"com.shop.Order":{"id":{"string":"o%d"},"revision":{"long":%d}}},"tenant":{"string":"t"}}`, o, v)
	}), `--tenant-field tenant.string --order-field order.com\.shop\.Order.id.string --version-field order.com\.shop\.Order.revision.long --event-id-field none --versions dense`, [4]int{6, 0, 0, 2}},

	{"JSON in a string/payload", rounds(2, 2, func(o, v, n int) string {
		return f(`{"schema":{"version":1},"payload":%s}`, quote(plainEvent(o, 3-v, n)))
	}),
		"--tenant-field payload.tenant_id --order-field payload.order_id --version-field payload.version --event-id-field payload.event_id --versions dense", [4]int{4, 0, 0, 2}},
	{"JSON in a string/notification", rounds(2, 2, func(o, v, n int) string {
		return f(`{"Type":"Notification","MessageId":"m%d","Message":%s}`, n, quote(f(`{"orderId":%d,"rev":%d}`, o, v)))
	}), "--tenant-field none --order-field Message.orderId --version-field Message.rev --event-id-field MessageId --versions dense", [4]int{4, 0, 0, 2}},

	{"an outbox table/order in the payload", rounds(3, 3, func(o, v, n int) string {
		return postgres("c", "null", f(`{"id":"x%d","aggregateid":"north","type":%q,"payload":%s}`, n, stages[v], quote(f(`{"order_id":%d,"version":%d}`, o, v))), 500+n)
	}), "--format debezium --order-field after.payload.order_id,before.payload.order_id --version-field after.payload.version,before.payload.version --versions dense", [4]int{9, 0, 0, 3}},
	{"an outbox table/order as the aggregate", rounds(3, 3, func(o, v, n int) string {
		return postgres("c", "null", f(`{"id":"x%d","aggregate_id":"o%d","type":%q,"payload":"{}"}`, n, o, stages[v]), 500+n)
	}), "--format debezium --order-field after.aggregate_id,before.aggregate_id", [4]int{9, 0, 0, 3}},

	{"a composite id/versions collide", rounds(4, 3, func(o, v, n int) string {
		return f(`{"event_id":%d,"tenant_id":"t","store_id":"s%d","order_number":%d,"version":%d}`, n, o%2, o/2, v)
	}), "--tenant-field tenant_id --order-field @all:store_id+order_number --version-field version --event-id-field event_id --versions dense", [4]int{12, 0, 0, 4}},
	{"a composite id/each begins", rounds(4, 3, func(o, v, _ int) string {
		return f(`{"tenant":"t","site":"s%d","order_no":%d,"type":%q}`, o%2, o/2, stages[v])
	}), "--tenant-field tenant --order-field @all:site+order_no --event-id-field none --versions arrival", [4]int{12, 0, 0, 4}},

	{"gzip/lines", gzipped(rounds(2, 2, plainEvent)), plainFlags, [4]int{4, 0, 0, 2}},
	{"gzip/two parts of a dump", gzipped(dumped("k", plainEvent(0, 2, 0))+"\n") + gzipped(dumped("k", plainEvent(0, 1, 1))+"\n"+dumped("k", plainEvent(1, 1, 2))),
		plainFlags, [4]int{3, 0, 0, 2}},
	{"a dump/kcat", rounds(2, 2, func(o, v, n int) string { return dumped("north", plainEvent(o, v, n)) }), plainFlags, [4]int{4, 0, 0, 2}},
	{"a dump/rpk", rounds(2, 2, func(o, v, n int) string {
		return f("{\n\"topic\":\"t\",\"key\":\"north\",\"value\":%s,\"headers\":[{\"key\":\"a\",\"value\":\"b\"}],\"timestamp\":1,\"partition\":0,\"offset\":%d\n}", quote(plainEvent(o, v, n)), n)
	}), plainFlags, [4]int{4, 0, 0, 2}},
	{"the console consumer/keys", rounds(2, 2, func(o, v, n int) string { return "north\t" + plainEvent(o, v, n) }), plainFlags, [4]int{4, 0, 0, 2}},
	{"the console consumer/everything", rounds(2, 2, func(o, v, n int) string {
		return f("CreateTime:1\tPartition:0\tOffset:%d\ta:b\tnorth\t%s\r", n, plainEvent(o, v, n))
	}) + "Processed a total of 4 messages", plainFlags, [4]int{4, 0, 0, 2}},

	{"the outbox router/plain key", again(rounds(3, 3, func(o, v, n int) string { return dumped(f("o%d", o), f(`{"step":%q}`, stages[v]), "id", f("u-%d", n)) }), same, 4),
		"--format debezium-outbox", [4]int{9, 1, 0, 3}},
	{"the outbox router/with schemas", rounds(3, 3, func(o, v, n int) string {
		return dumped(f(`{"schema":{"type":"string"},"payload":"%d"}`, o), f(`{"schema":{},"payload":%s}`, quote(f(`{"id":%d,"step":%q}`, o, stages[v]))), "id", f("u-%d", n))
	}), "--format debezium-outbox", [4]int{9, 0, 0, 3}},

	{"a version in a header/big-endian", rounds(3, 3, func(o, v, _ int) string {
		return dumped("k", f(`{"order_id":%d,"step":%q}`, o, stages[v]), "version", string(binary.BigEndian.AppendUint64(nil, uint64(v))))
	}), "--tenant-field @key --order-field order_id --version-field @header:version --event-id-field none --versions dense", [4]int{9, 0, 0, 3}},
	{"a version in a header/decimal epoch", rounds(3, 3, func(o, v, n int) string {
		return dumped("k", f(`{"order_id":%d,"step":%q}`, o, stages[v]), "ts", f("1772442000.%d5", n))
	}), "--tenant-field @key --order-field order_id --version-field @header:ts --event-id-field none --versions increasing", [4]int{9, 0, 0, 3}},

	{"CloudEvents/no subject or time", rounds(3, 3, func(o, v, n int) string {
		return f(`{"specversion":"1.0","id":"c%d","source":"/shop","type":%q,"data":{"orderId":%d}}`, n, stages[v], o)
	}), "--format cloudevents --order-field data.orderId --versions arrival", [4]int{9, 0, 0, 3}},
	{"CloudEvents/a source for each tenant", rounds(4, 2, func(o, v, n int) string {
		return dumped("k", "\x01", "ce_specversion", "1.0", "ce_id", f("c%d", n/2), "ce_source", f("/shops/%d", o%2), "ce_subject", f("%d", o/2), "ce_type", stages[v], "ce_time", at(n))
	}), "--format cloudevents", [4]int{8, 0, 0, 4}},
}

func TestShapesThatAreEasyToMisread(t *testing.T) {
	t.Parallel()
	for _, c := range shapes {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			a := answer(t, c.input, "-")
			if got := strings.Join(a.Flags, " "); got != c.flags || [4]int{a.Released, a.Duplicates, a.Quarantined, a.Orders} != c.counts {
				t.Fatalf("got  %s\nwant %s, %v\n%+v", got, c.flags, c.counts, a)
			}
			want := f("released %d, duplicates %d, held 0, quarantined %d", c.counts[0], c.counts[1], c.counts[2])
			if ran := stagetest.Command[run.Command](t, c.input, append(a.Flags, "-")...); !strings.Contains(ran.Err, want) {
				t.Errorf("want %s, and run says\n%s", want, ran.Err)
			}
		})
	}
}

func TestWhatTheSampleCannotSettleIsLeftOpen(t *testing.T) {
	t.Parallel()
	framed := func(prefix string) string {
		return rounds(6, 2, func(o, _, n int) string { return dumped(f("tenant%d", o%2), f("%s\x04o%d%c", prefix, o, n)) })
	}
	for _, c := range []struct{ name, input, flag, why string }{
		{"one order for each event", rounds(9, 1, func(o, _, _ int) string { return f(`{"order_id":%d,"customer_id":%d}`, o, o/3) }), "--order-field", "order_id has another value in each event"},
		{"one order for all", rounds(1, 4, func(_, v, _ int) string { return f(`{"order_id":0,"step":%q}`, stages[v]) }), "--order-field", "one value for all"},
		{"only other ids", rounds(4, 2, func(o, v, _ int) string { return f(`{"cart_id":%d,"user_id":%d,"step":%q}`, o, o/2, stages[v]) }), "--order-field", "could also be user_id"},
		{"two order ids", rounds(4, 2, func(o, v, _ int) string { return f(`{"sales_order_id":%d,"purchase_order_id":%d,"n":%d}`, o, o/2, v) }), "--order-field", "group the events differently"},
		{"no id", rounds(2, 2, func(_, _, n int) string { return f(`{"cents":%d}`, n) }), "--order-field", "No field"},
		{"events in an array", `{"Records":[{"order_id":1},{"order_id":1}]}`, "--order-field", "--records"},
		{"Avro keyed by tenant", framed("\x00\x00\x00\x00\x07"), "--order-field", "--schema-registry"},
		{"Protobuf keyed by tenant", framed("\x0a"), "--order-field", "may as well be the tenant"},
		{"an id that repeats", rounds(4, 3, func(o, v, n int) string {
			return f(`{"event_id":%d,"order_id":%d,"step":%q}`, min(n, 10), o, stages[v])
		}), "--event-id-field", "--duplicates id"},
		{"a tenant with an unknown name", rounds(4, 3, func(o, v, _ int) string { return f(`{"cell":"c%d","order_id":%d,"type":%q}`, o%2, o/2, stages[v]) }), "--tenant-field", "cell"},
		{"a region that may be a tenant", rounds(4, 2, func(o, _, n int) string { return f(`{"region":"r%d","order_id":%d,"cents":%d}`, o%2, o/2, 70*n) }), "--tenant-field", "merges them"},
		{"a count of something else", rounds(3, 3, func(o, v, _ int) string { return f(`{"order_id":%d,"line_number":%d}`, o, v) }), "--version-field", "its name does not say"},
		{"newest first", rounds(3, 3, func(o, _, n int) string { return f(`{"order_id":%d,"updated_at":%q}`, o, at(99-n)) }), "--versions", "newest first"},
		{"several tables", rounds(4, 1, func(o, _, _ int) string {
			return f(`{"database":"d","table":"t%d","type":"insert","ts":1772442000,"xid":%d,"commit":true,"data":{"id":%d}}`, o%2, o, o/2)
		}), "--order-field", "2 tables"},
		{"a column id that is not the key", rounds(4, 2, func(o, _, n int) string {
			return dumped(f(`{"no":"A%d"}`, o), postgres("u", "null", f(`{"no":"A%d","id":%d}`, o, o/2), 500+n))
		}), "--order-field", "different keys"},
		{"sources that share orders", rounds(3, 2, func(o, v, n int) string {
			return f(`{"specversion":"1.0","id":"c%d","source":"/service%d","subject":"o%d","type":%q,"time":%q}`, n, v, o, stages[v], at(n))
		}), "--tenant-field", "several sources"},
	} {
		t.Run(c.name, func(t *testing.T) {
			a := answerWith(t, cli.Findings, c.input, "-")
			if !slices.ContainsFunc(a.Open, func(open inspect.Choice) bool { return open.Flag == c.flag && strings.Contains(open.Why, c.why) }) || len(a.Flags) == 0 {
				t.Errorf("want %s open for %q: %+v", c.flag, c.why, a)
			}
			if text := stagetest.Command[inspect.Command](t, c.input, "-"); text.Status != cli.Findings || !strings.Contains(text.Out, c.why) {
				t.Errorf("%+v", text)
			}
		})
	}
}

func TestAChoiceThatIsGivenIsNotOpen(t *testing.T) {
	answer(t, rounds(9, 1, func(o, _, _ int) string { return f(`{"order_id":%d}`, o) }), "-", "--order-field", "order_id")
	a := answer(t, rounds(3, 2, func(o, v, n int) string { return postgres("u", "null", f(`{"id":%d,"n":%d}`, o, 7*v), n) }), "-", "--format", "none")
	if a.Schema.Format != "" || a.Schema.VersionField != "source.lsn" {
		t.Errorf("%+v", a)
	}
}

func TestOtherFilesAreNamedInOneMessage(t *testing.T) {
	t.Parallel()
	for input, want := range map[string]string{
		"order_id,version\no1,1\no1,2\n":               "it is CSV",
		"\uFEFF\"order\";\"note\"\r\n\"o1\";\"a\"\r\n": "it is CSV",
		gzipped("order_id\tversion\no1\t1\n"):          "tab-separated",
		"north-{\"a\":1}\nsouth-{\"a\":2}\n":           "other text before their JSON",
		"Obj\x01\x04\x16avro.schema":                   "Avro container",
		"PAR1\x15\x04":                                 "Parquet",
		gzipped(rounds(9, 9, plainEvent))[:90]:         "gzip data cannot be read to the end",
	} {
		for _, r := range []stagetest.Result{stagetest.Command[inspect.Command](t, input, "-"), stagetest.Command[run.Command](t, input, "-")} {
			if r.Status != cli.Failed || !strings.Contains(r.Err, want) || strings.Count(r.Err, "\n") != 1 || r.Out != "" {
				t.Errorf("want %q: %+v", want, r)
			}
		}
	}
}
