package topology

import (
	"context"
	"net/url"
	"strconv"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
)

// Mark is what an applier with a sink commits with each offset. With --no-topics it is the only record in Kafka.
type Mark struct {
	// Keys is the scope of the idempotency keys.
	Keys string
	// Claim is the database's record of the applier, and Writes the transactions it had acknowledged for the partition.
	Claim  string
	Writes int64
	// First is the offset at which the applier began in the partition. It is zero until the first write.
	First int64
}

func (m Mark) String() string {
	return url.Values{
		"keys": {m.Keys}, "claim": {m.Claim},
		"writes": {strconv.FormatInt(m.Writes, 10)}, "first": {strconv.FormatInt(m.First, 10)},
	}.Encode()
}

// ParseMark reports false for an offset that has no mark.
func ParseMark(text string) (m Mark, ok bool) {
	values, err := url.ParseQuery(text)
	if err != nil || values.Get("keys") == "" {
		return m, false
	}
	m.Keys, m.Claim = values.Get("keys"), values.Get("claim")
	m.Writes, _ = strconv.ParseInt(values.Get("writes"), 10, 64) // zero claims nothing
	m.First, _ = strconv.ParseInt(values.Get("first"), 10, 64)
	return m, true
}

// AnyMark returns one of a group's marks. They agree on the keys and the claim.
func AnyMark(marks map[int32]string) (Mark, bool) {
	for _, text := range marks {
		if m, ok := ParseMark(text); ok {
			return m, true
		}
	}
	return Mark{}, false
}

// Acknowledged returns how many transactions an applier's database had acknowledged at the last commits, by the names
// that its positions have. A database whose position has fewer Writes has lost rows.
func Acknowledged(ctx context.Context, cluster *kafka.Cluster, group, input string) (map[string]int64, error) {
	marks, err := catalog.Marks(ctx, cluster, group, input)
	writes := map[string]int64{}
	for partition, text := range marks {
		m, _ := ParseMark(text) // without a mark nothing is claimed
		writes[PartName(partition)] = m.Writes
	}
	return writes, err
}

// PartName is the name under which a database keeps a partition's position.
func PartName(partition int32) string { return strconv.Itoa(int(partition)) }
