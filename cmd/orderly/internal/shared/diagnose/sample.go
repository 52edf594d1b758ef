package diagnose

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/heavy"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/internal/payloads"
)

const (
	sampleBytes = 64 << 20
	readTimeout = 15 * time.Second
	// keysKept bounds the error of a key's share to 1/keysKept of its partition's.
	keysKept    = 256
	maxKeyBytes = 256
	keysShown   = 10
	// fewRecords in a window say too little of the load, so the stored records are used instead.
	fewRecords = 100
)

// tally is the sample of one partition.
type tally struct {
	records, bytes       float64
	keys, volume, orders heavy.Counter
	rekeyed              map[int32]float64
}

// read samples spans. A read that times out or is overtaken by retention leaves a smaller sample.
func (w *watch) read(ctx context.Context, o *Observations, what string, spans map[int32]kafka.Span, maxBytes int, visit func(*codecs.Record)) (map[int32]bool, error) {
	bounded, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	whole, err := w.cluster.Sample(bounded, w.Source, spans, maxBytes, visit)
	if ctx.Err() == nil && (errors.Is(err, context.DeadlineExceeded) || errors.Is(err, kafka.ErrGone) || kafka.Denied(err)) {
		o.Unseen, err = append(o.Unseen, fmt.Sprintf("%s, in part or whole: %v.", what, err)), nil
	}
	return whole, err
}

// readRecords adds all that takes reading records: the age of the lag, sizes, and keys.
func (w *watch) readRecords(ctx context.Context, o *Observations, starts map[int32]int64) error {
	first, last := w.moments[0], w.moments[len(w.moments)-1]
	unread, newest := map[int32]kafka.Span{}, map[int32]kafka.Span{}
	since := first.ends
	if kafka.Unread(last.ends, since) < fewRecords {
		since = starts
	}
	total, each := max(kafka.Unread(last.ends, since), 1), int64(max(w.Sample/len(o.Partitions), 1))
	for i := range o.Partitions {
		p := &o.Partitions[i]
		end := last.ends[p.Number]
		p.Share = float64(max(end-since[p.Number], 0)) / float64(total)
		unread[p.Number] = kafka.Span{From: end - p.Lag, To: end}
		newest[p.Number] = kafka.Span{From: max(end-each, since[p.Number], starts[p.Number]), To: end}
	}
	if err := w.ageLag(ctx, o, unread); err != nil {
		return err
	}
	return w.weighKeys(ctx, o, newest)
}

// ageLag finds the oldest record that is certainly unread in each partition.
func (w *watch) ageLag(ctx context.Context, o *Observations, unread map[int32]kafka.Span) error {
	last := w.moments[len(w.moments)-1]
	found, next := map[int32]bool{}, map[int32]kafka.Span{}
	see := func(r *codecs.Record) {
		found[r.Partition], o.Partitions[r.Partition].LagSeconds = true, max(last.at.Sub(r.Timestamp).Seconds(), 0)
	}
	whole, err := w.read(ctx, o, "The age of the lag", unread, 0, func(r *codecs.Record) {
		see(r)
		// The record at the committed offset may have been handled, except by Orderly's own stages.
		if committed, ok := last.committed[r.Partition]; ok && committed == r.Offset && !w.ours {
			next[r.Partition] = kafka.Span{From: r.Offset + 1, To: unread[r.Partition].To}
		}
	})
	if err != nil {
		return err
	}
	for number := range unread {
		if p := &o.Partitions[number]; whole[number] && !found[number] {
			p.Lag, p.LagAtCommit = 0, 0 // only transaction markers and aborted records are left
		}
	}
	clear(found)
	whole, err = w.read(ctx, o, "The age of the lag", next, 0, see)
	for number, span := range next {
		o.Partitions[number].LastOnly = !found[number] && (whole[number] || span.From == span.To)
	}
	return err
}

func (w *watch) weighKeys(ctx context.Context, o *Observations, spans map[int32]kafka.Span) error {
	extractor, err := w.extractor()
	if err != nil {
		return err
	}
	decoder, err := codecs.NewDecoder(w.cluster.Conn)
	if err != nil {
		return err
	}
	extractor = extractor.Using(decoder)
	tallies := make([]tally, len(o.Partitions))
	for i := range tallies {
		counter := heavy.Counter{Size: keysKept}
		tallies[i] = tally{keys: counter, volume: counter, orders: counter, rekeyed: map[int32]float64{}}
	}
	var order [1][]byte
	var unreadable error
	_, err = w.read(ctx, o, "The keys", spans, sampleBytes, func(r *codecs.Record) {
		t, size := &tallies[r.Partition], len(r.Key)+len(r.Value)
		t.records, t.bytes, o.Sampled = t.records+1, t.bytes+float64(size), o.Sampled+1
		if key := shownKey(decoder, r); key != nil {
			t.keys.Add(key, 1)
			t.volume.Add(key, int64(size))
		}
		extractor.Extract(r, order[:])
		if order[0] == nil && unreadable == nil && decoder.Encoded(r) {
			_, unreadable = decoder.Value(r)
		}
		if order[0] != nil {
			t.orders.Add(order[0], 1)
			t.rekeyed[kafka.Murmur2.Partition(order[0], int32(len(tallies)))]++
		}
	})
	if unreadable != nil {
		o.Unseen = append(o.Unseen, fmt.Sprintf("The order id, in some or all records: %v.", unreadable))
	}
	o.Rekey.Field = w.OrderField
	weigh(o, tallies)
	return err
}

// shownKey returns the start of a key: of its content if it has a schema that is known, and else of its bytes.
func shownKey(decoder *codecs.Decoder, r *codecs.Record) []byte {
	key := r.Key
	if doc, err := payloads.Read(decoder, r, payloads.Key); err == nil && doc.Framed {
		if identity, err := doc.Identity(); err == nil {
			key = bytes.Trim(identity, `"`)
		}
	}
	return key[:min(len(key), maxKeyBytes)]
}

// weigh scales each partition's sample up to that partition's share of the topic.
func weigh(o *Observations, tallies []tally) {
	keys, volume, orders := ranking{}, ranking{}, ranking{}
	spread := make([]float64, len(tallies))
	var bytes float64
	for i, t := range tallies {
		if t.records == 0 {
			continue
		}
		p := &o.Partitions[i]
		p.RecordBytes = t.bytes / t.records
		p.BytesIn = p.In * p.RecordBytes
		scale := p.Share / t.records
		bytes += scale * t.bytes
		keys.add(&t.keys, p.Number, scale)
		volume.add(&t.volume, p.Number, scale)
		orders.add(&t.orders, p.Number, scale)
		for to, n := range t.rekeyed {
			spread[to] += scale * n
			o.Rekey.Found += scale * n
		}
	}
	o.TopKeys, o.TopKeysByBytes, o.Rekey.Top = keys.top(1), volume.top(bytes), orders.top(1)
	if o.Rekey.Found > 0 {
		for _, share := range spread {
			o.Rekey.Spread = append(o.Rekey.Spread, share/o.Rekey.Found)
		}
	}
}

// ranking merges the heavy keys of the partitions.
type ranking map[string]ranked

type ranked struct {
	Key
	most float64
}

func (r ranking) add(c *heavy.Counter, partition int32, scale float64) {
	for _, k := range c.Top(keysKept) {
		entry, weight := r[k.Key], scale*float64(k.Weight)
		entry.Key.Key, entry.Share = k.Key, entry.Share+weight
		if weight > entry.most {
			entry.most, entry.Partition = weight, partition
		}
		r[k.Key] = entry
	}
}

func (r ranking) top(total float64) []Key {
	all := slices.SortedFunc(maps.Values(r), func(a, b ranked) int { return cmp.Or(cmp.Compare(b.Share, a.Share), cmp.Compare(a.Key.Key, b.Key.Key)) })
	keys := []Key{}
	for _, k := range all[:min(len(all), keysShown)] {
		if !utf8.ValidString(k.Key.Key) {
			k.Key.Key = strconv.Quote(k.Key.Key) // JSON would give all such keys the same replacement characters
		}
		keys = append(keys, Key{k.Key.Key, min(ratio(k.Share, total), 1), k.Partition})
	}
	return keys
}

func ratio(part, whole float64) float64 {
	if whole == 0 {
		return 0
	}
	return part / whole
}
