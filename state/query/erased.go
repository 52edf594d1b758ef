package query

import (
	"bytes"
	"cmp"

	"github.com/orderly/orderly/internal/erasure"
	"github.com/orderly/orderly/internal/mirror"
	"github.com/orderly/orderly/internal/statedir"
	"github.com/orderly/orderly/internal/topology"
)

// followErasures takes new erasures out of the index, and removes the copies that earlier runs have left. The copies in
// use rewrite their own files.
func (db *DB) followErasures(records *topology.Catalog) error {
	if erasure.Count(records.Settings) == db.index.erased.Load().Len() {
		return nil
	}
	erased, err := erasure.Load(records.Settings)
	if err != nil {
		return err
	}
	stages, err := records.Stages()
	if err != nil {
		return err
	}
	for _, stage := range stages {
		erased = erased.WithAggregates(stage.ByTenant)
	}
	if db.lock != nil {
		inUse := []string{indexDir}
		for _, r := range db.replicas {
			inUse = append(inUse, r.Topic.Name)
		}
		err := cmp.Or(mirror.RemoveStaleIn(db.dir, erased.Len(), inUse...),
			statedir.EachIdle(db.dir, func(dir string) error { return mirror.RemoveStaleIn(dir, erased.Len()) }))
		if err != nil {
			return err
		}
	}
	return db.index.erase(erased)
}

// indexDir is the index's folder. No topic has this name, since a table's ends in -table or -state.
const indexDir = "waits"

func (x *waitIndex) erase(erased *erasure.Set) (failed error) {
	x.mu.Lock()
	x.erased.Store(erased)
	x.mu.Unlock()
	err := x.rows.Scan([]byte{byNameRow}, nil, func(key, order []byte) bool {
		if erased.Key(order) {
			failed = x.drop(bytes.Clone(key[1:]))
		}
		return failed == nil
	})
	return cmp.Or(failed, err, x.rows.Rewrite(erased.Len()))
}
