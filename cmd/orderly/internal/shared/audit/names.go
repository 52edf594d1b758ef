package audit

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"os"

	"github.com/zeebo/xxh3"

	"github.com/orderly/orderly/internal/orderkey"
)

// names replaces each order id by a hash, and keeps the ids on disk for the few that a report lists.
type names struct {
	// seed differs between audits, so that two orders whose hashes collide do so only once.
	seed   uint64
	file   *os.File
	out    *bufio.Writer
	recent [1 << 16]uint64
	key    []byte
}

func newNames(dir string) (*names, error) {
	file, err := os.CreateTemp(dir, "names")
	return &names{seed: rand.Uint64(), file: file, out: bufio.NewWriterSize(file, 1<<16)}, err
}

func (n *names) hash(order, tenant []byte) uint64 {
	n.key = orderkey.Append(n.key[:0], order, tenant)
	hash := xxh3.HashSeed(n.key, n.seed)
	if slot := &n.recent[hash%uint64(len(n.recent))]; *slot != hash {
		*slot = hash
		entry := binary.AppendUvarint(n.out.AvailableBuffer(), uint64(len(n.key)))
		_, _ = n.out.Write(append(entry, n.key...)) // Flush reports it
	}
	return hash
}

// fill gives the orders their ids.
func (n *names) fill(orders []Order) error {
	wanted := map[uint64]*Order{}
	for i := range orders {
		wanted[orders[i].hash] = &orders[i]
	}
	err := n.out.Flush()
	_, errSeek := n.file.Seek(0, io.SeekStart)
	if err = errors.Join(err, errSeek); err != nil {
		return err
	}
	for in := bufio.NewReaderSize(n.file, 1<<16); len(wanted) > 0; {
		size, err := binary.ReadUvarint(in)
		if err != nil {
			return err
		}
		n.key = append(n.key[:0], make([]byte, size)...)
		if _, err := io.ReadFull(in, n.key); err != nil {
			return err
		}
		if o := wanted[xxh3.HashSeed(n.key, n.seed)]; o != nil {
			order, tenant, _ := orderkey.Split(n.key)
			o.Order, o.Tenant = string(order), string(tenant)
			delete(wanted, o.hash)
		}
	}
	return nil
}

func (n *names) close() { _ = n.file.Close() } // it is about to be removed
