package apply

import (
	"context"
	"net/url"
	"strconv"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
)

// mark is what an applier with a sink commits with each offset. With --no-topics it is the only record in Kafka.
type mark struct {
	// keys is the scope of the idempotency keys.
	keys string
	// claim is the database's record of the applier, and writes the transactions it had acknowledged for the partition.
	claim  string
	writes int64
	// first is the offset at which the applier began in the partition. It is zero until the first write.
	first int64
}

func (m mark) String() string {
	return url.Values{
		"keys": {m.keys}, "claim": {m.claim},
		"writes": {strconv.FormatInt(m.writes, 10)}, "first": {strconv.FormatInt(m.first, 10)},
	}.Encode()
}

// parseMark reports false for an offset that has no mark.
func parseMark(text string) (m mark, ok bool) {
	values, err := url.ParseQuery(text)
	if err != nil || values.Get("keys") == "" {
		return m, false
	}
	m.keys, m.claim = values.Get("keys"), values.Get("claim")
	m.writes, _ = strconv.ParseInt(values.Get("writes"), 10, 64) // zero claims nothing
	m.first, _ = strconv.ParseInt(values.Get("first"), 10, 64)
	return m, true
}

// anyMark returns one of a group's marks. They agree on the keys and the claim.
func anyMark(marks map[int32]string) (mark, bool) {
	for _, text := range marks {
		if m, ok := parseMark(text); ok {
			return m, true
		}
	}
	return mark{}, false
}

// Acknowledged returns how many transactions an applier's database had acknowledged at the last commits, by the names
// that its positions have. A database whose [sink.Position] has fewer Writes has lost rows.
func Acknowledged(ctx context.Context, cluster *kafka.Cluster, group, input string) (map[string]int64, error) {
	marks, err := catalog.Marks(ctx, cluster, group, input)
	writes := map[string]int64{}
	for partition, text := range marks {
		m, _ := parseMark(text) // without a mark nothing is claimed
		writes[partName(partition)] = m.writes
	}
	return writes, err
}
