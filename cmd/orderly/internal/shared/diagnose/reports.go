package diagnose

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/orderkey"
)

// reportLife is how long a report is taken to describe its instance. An idle partition keeps its last one for ever.
const reportLife = 10 * time.Second

// reports are the stages' reports, by instance and time.
type reports map[string]map[int64]catalog.Report

// collect keeps the recent reports among a group's offsets, and says whether there are any, of whatever age.
func (rs reports) collect(offsets kadm.OffsetResponses, now time.Time) (found bool) {
	offsets.Each(func(o kadm.OffsetResponse) {
		r, ok := catalog.ParseReport(o.Metadata)
		found = found || ok
		if ok && r.Window > 0 && now.Sub(r.At) < reportLife {
			if rs[r.Instance] == nil {
				rs[r.Instance] = map[int64]catalog.Report{}
			}
			rs[r.Instance][r.At.UnixNano()] = r
		}
	})
	return found
}

func (rs reports) instances() (instances []Instance) {
	for _, id := range slices.Sorted(maps.Keys(rs)) {
		var window float64
		for _, r := range rs[id] {
			window += float64(r.Window)
		}
		in, keys := Instance{ID: id}, map[string]float64{}
		for _, r := range rs[id] {
			in.Workers = max(in.Workers, r.Workers)
			in.Handling += float64(r.Handling) / window
			in.Sink += float64(r.Sink) / window
			in.GC += float64(r.GC) / window
			for _, k := range r.Keys {
				if order, tenant, ok := orderkey.Split([]byte(k.Key)); ok {
					k.Key = string(tenant) + "/" + string(order)
				}
				keys[k.Key] += float64(k.Weight) / window
			}
		}
		for key, handling := range keys {
			in.Keys = append(in.Keys, KeyTime{key, handling})
		}
		slices.SortFunc(in.Keys, func(a, b KeyTime) int { return cmp.Or(cmp.Compare(b.Handling, a.Handling), cmp.Compare(a.Key, b.Key)) })
		in.Keys = in.Keys[:min(len(in.Keys), 3)]
		instances = append(instances, in)
	}
	return instances
}
