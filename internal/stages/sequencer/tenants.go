package sequencer

import (
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/pipeline"
)

// These bound the time and the memory that tenants takes. Beyond them it only saves fewer reads.
const scannedRows, maxTenants = 10_000, 100_000

// tenants says which of an instance's partitions could have an order. In a source that is keyed by tenant, that
// saves a read of every other table for each new order.
type tenants struct {
	// homes has each tenant's partition, apart from what is in the tables that were too large to scan.
	homes          map[string]int32
	all, unscanned []int32
}

func readTenants(assignment pipeline.Assignment) (*tenants, error) {
	t := &tenants{homes: map[string]int32{}, all: assignment.Partitions()}
	for _, partition := range t.all {
		rows := 0
		err := assignment.Keys(partition, func(tableKey []byte) bool {
			if key := orderIn(tableKey); key != nil {
				t.add(key, partition)
			}
			rows++
			return rows < scannedRows
		})
		if err != nil {
			return nil, err
		}
		if rows >= scannedRows {
			t.unscanned = append(t.unscanned, partition)
		}
	}
	return t, nil
}

// add notes that an order is in a partition, and returns the partitions that could have it too.
func (t *tenants) add(key []byte, partition int32) []int32 {
	_, tenant, _ := orderkey.Split(key)
	home, known := t.homes[string(tenant)]
	switch {
	case known && home == partition:
		return t.unscanned
	case !known && len(t.homes) < maxTenants:
		t.homes[string(tenant)] = partition
		return t.unscanned
	case known && home != spread:
		t.homes[string(tenant)] = spread
	}
	return t.all
}
