package store

import (
	"math/bits"
	"sync/atomic"

	"github.com/zeebo/xxh3"
)

// filter is a Bloom filter of the keys on disk, one word per key. Every new order starts with a miss,
// and goleveldb would look for it in each level.
type filter []atomic.Uint64

func (f filter) locate(hash uint64) (*atomic.Uint64, uint64) {
	word, _ := bits.Mul64(hash, uint64(len(f)))
	return &f[word], 1<<(hash&63) | 1<<(hash>>6&63) | 1<<(hash>>12&63) | 1<<(hash>>18&63)
}

func (f filter) add(key []byte) {
	word, mask := f.locate(xxh3.Hash(key))
	word.Or(mask)
}

func (f filter) mayHave(key []byte) bool {
	word, mask := f.locate(xxh3.Hash(key))
	return word.Load()&mask == mask
}
