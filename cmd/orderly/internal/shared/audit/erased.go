package audit

import (
	"context"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/erasure"
)

// readErasures notes what is erased, and whether repairs have expired.
func (p *pass) readErasures(ctx context.Context) (err error) {
	if err := p.records.Settings.Refresh(ctx); err != nil {
		return err
	}
	p.repairsExpired = p.records.Settings.Has(catalog.ExpiredKey)
	if p.repairsExpired {
		p.note("repaired quarantine entries have expired, so outputs whose source records are gone are not checked for gaps, or for their order of arrival")
	}
	p.erased, err = erasure.Load(p.records.Settings)
	return err
}

// countErased counts an erased record of the source. Nothing else is checked of it: its destination may keep it or not.
func (a *account) countErased(f *fact) {
	if f.kind.isFate() && !f.gone {
		a.Records++
		a.Erased++
	}
}
