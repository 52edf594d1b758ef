package topology

import (
	"context"
	"time"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
)

// Admission is the limits that an operator has put on an applier.
type Admission struct {
	// Quotas are events per second, by tenant.
	Quotas map[string]float64 `json:"quotas,omitempty"`
	// DefaultQuota, if set, is the quota of each tenant that has none of its own.
	DefaultQuota *float64 `json:"default_quota,omitempty"`
	// Delays are how long events of low-priority types wait, by type.
	Delays map[string]time.Duration `json:"delays,omitempty"`
	// Coalesce is how long an event waits for a later one of its type to replace it, by type. A type that is no
	// longer coalesced stays, with zero, so that the audit can still account for it.
	Coalesce map[string]time.Duration `json:"coalesce,omitempty"`
	// Lifted is when each such type stopped being coalesced. The audit takes a later event that is missing for lost.
	Lifted map[string]time.Time `json:"lifted,omitempty"`
}

// QuotaOf returns a tenant's events per second, and false if they are not limited.
func (a *Admission) QuotaOf(tenant string) (perSecond float64, limited bool) {
	if perSecond, limited = a.Quotas[tenant]; limited || a.DefaultQuota == nil {
		return perSecond, limited
	}
	return *a.DefaultQuota, true
}

func (c *Catalog) admissionKey(id string) string {
	return catalog.StageKey(ApplyGroup(c.Name, id), "admission")
}

// Admission returns an applier's limits as last read.
func (c *Catalog) Admission(id string) (*Admission, error) {
	admission, err := kafka.Setting[Admission](c.Settings, c.admissionKey(id))
	return admission.orEmpty(), err
}

func (a *Admission) orEmpty() *Admission {
	if a == nil {
		a = new(Admission)
	}
	if a.Lifted == nil {
		a.Lifted = map[string]time.Time{}
	}
	if a.Quotas == nil {
		a.Quotas = map[string]float64{}
	}
	for _, durations := range []*map[string]time.Duration{&a.Delays, &a.Coalesce} {
		if *durations == nil {
			*durations = map[string]time.Duration{}
		}
	}
	return a
}

// ChangeAdmission changes an applier's limits, and returns them.
func (c *Catalog) ChangeAdmission(ctx context.Context, id string, change func(*Admission)) (*Admission, error) {
	return kafka.Update(ctx, c.Settings, c.admissionKey(id), func(a *Admission) (*Admission, error) {
		a = a.orEmpty()
		change(a)
		return a, nil
	})
}
