package apply

import (
	"strconv"
	"testing"
)

func TestOnlyTenantsThatHaveUsedTheirQuotaKeepABucket(t *testing.T) {
	var b buckets
	if !b.take([]byte("slow"), 0.001) {
		t.Fatal("a tenant's first event waits")
	}
	for i := range 100 * firstSweep {
		b.take([]byte(strconv.Itoa(i)), 1e9)
	}
	if len(b.byTenant) > 2*firstSweep {
		t.Errorf("%d buckets are kept", len(b.byTenant))
	}
	if b.take([]byte("slow"), 0.001) {
		t.Error("a sweep has given a tenant its quota anew")
	}
}
