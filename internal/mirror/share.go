package mirror

import (
	"time"

	"github.com/orderly/orderly/state/store"
)

const (
	shareEvery = 250 * time.Millisecond
	// remembered is the part of the earlier traffic that still counts at the next division.
	remembered = 0.9
	// readShare is the part of the traffic that must come from the disk before the caches count as too small.
	readShare = 0.01
)

// CacheShares divides the caches of some partitions by their traffic, once rows are being read from the disk. A hot
// partition with an even share would save small files often, and then look in all of them for each row.
type CacheShares struct {
	tables  []*store.Table
	even    int
	weights []float64
	read    float64
	next    time.Time
}

// ShareCaches returns the shares of partitions that are held. Each is even again after the next Restore or KeepWarm.
func (m *Mirror) ShareCaches(partitions []int32) *CacheShares {
	s := new(CacheShares)
	for _, p := range partitions {
		if t := m.Table(p); t != nil {
			t.TakeTraffic() // that of a restore says nothing of the load
			s.tables, s.weights, s.even = append(s.tables, t), append(s.weights, 0), m.evenShare()
		}
	}
	return s
}

func (m *Mirror) evenShare() int { return m.cacheBytes / len(m.tables) }

// Divide resizes the caches, unless it has done so just now.
func (s *CacheShares) Divide(now time.Time) {
	if now.Before(s.next) {
		return
	}
	s.next = now.Add(shareEvery)
	traffic := make([]store.Traffic, len(s.tables))
	for i, t := range s.tables {
		traffic[i] = t.TakeTraffic()
	}
	for i, size := range s.sizes(traffic) {
		s.tables[i].ResizeCache(size)
	}
}

// sizes returns nil while the caches are large enough. Each keeps a quarter of an even share.
func (s *CacheShares) sizes(traffic []store.Traffic) (sizes []int) {
	var total float64
	s.read *= remembered
	for i, t := range traffic {
		s.weights[i] = s.weights[i]*remembered + float64(t.Written+t.Read)
		s.read += float64(t.Read)
		total += s.weights[i]
	}
	if s.read <= readShare*total {
		return nil
	}
	least := s.even / 4
	spare := float64((s.even - least) * len(traffic))
	for _, weight := range s.weights {
		sizes = append(sizes, least+int(spare*(weight/total)))
	}
	return sizes
}
