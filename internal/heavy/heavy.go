// Package heavy finds the heaviest keys of a stream in bounded memory.
package heavy

import (
	"cmp"
	"slices"
)

// Counter is the Misra-Gries summary, with weights. A key's weight is never overstated, and is understated
// by at most Total/Size.
type Counter struct {
	// Size is how many keys are kept for certain; up to twice as many are kept.
	Size    int
	Total   int64
	weights map[string]*int64
}

// Key is a key with its weight.
type Key struct {
	Key    string `json:"key"`
	Weight int64  `json:"weight"`
}

// Add counts a key.
func (c *Counter) Add(key []byte, weight int64) {
	c.Total += weight
	if w := c.weights[string(key)]; w != nil {
		*w += weight
		return
	}
	if c.weights == nil {
		c.weights = map[string]*int64{}
	}
	c.weights[string(key)] = new(weight)
	if len(c.weights) > 2*c.Size {
		cut := c.Top(c.Size + 1)[c.Size].Weight
		for key, w := range c.weights {
			*w -= cut
			if *w <= 0 {
				delete(c.weights, key)
			}
		}
	}
}

// Top returns the n heaviest keys, heaviest first.
func (c *Counter) Top(n int) []Key {
	keys := make([]Key, 0, len(c.weights))
	for key, w := range c.weights {
		keys = append(keys, Key{key, *w})
	}
	slices.SortFunc(keys, func(a, b Key) int { return cmp.Or(cmp.Compare(b.Weight, a.Weight), cmp.Compare(a.Key, b.Key)) })
	return keys[:min(n, len(keys))]
}
