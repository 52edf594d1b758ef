package repair

import (
	"bytes"
	"context"
	"fmt"
	"strings"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/envelopes"
	"github.com/orderly/orderly/internal/formats"
	"github.com/orderly/orderly/internal/orderkey"
	"github.com/orderly/orderly/internal/reasons"
	"github.com/orderly/orderly/internal/topology"
	"github.com/orderly/orderly/state/order"
)

// refusal says why a repair cannot work.
type refusal string

func (r refusal) Error() string { return string(r) }

func unusable(why *codecs.Refusal) error {
	if why.Transient {
		return why.Err()
	}
	return refusal(fmt.Sprintf("it would be quarantined again (%s): %s", why.Reason, why.Message))
}

// prepare makes a replay's record what its stage expects, with a corrected payload unless that is nil.
func (d *connection) prepare(ctx context.Context, j *job, payload []byte) (err error) {
	r := &j.repair.Record
	payload, err = d.encodeLike(r, payload)
	if err != nil {
		return err
	}
	var e codecs.Event
	switch {
	case d.fromSource(r) && r.Topic == d.source.Retired && j.Stage == d.source.Group(d.Name):
		return refusal(fmt.Sprintf("topic %s is retired; discard the entry, and produce the event to %s", r.Topic, d.source.Topic))
	case d.source != nil && j.Stage == d.source.Group(d.Name):
		e, err = d.prepareSource(ctx, j, payload)
	case d.source != nil && j.Stage == topology.SequenceGroup(d.Name):
		e, err = d.prepareEvent(j, payload, false)
	case d.source != nil && strings.HasPrefix(j.Stage, topology.ApplyGroup(d.Name, "")):
		e, err = d.prepareEvent(j, payload, true)
	case d.isWorker(j.Stage) && j.reason == reasons.Deleted:
		return refusal("its records were deleted, so it would run as an empty job; produce the jobs again and discard the entry")
	case d.isWorker(j.Stage) && j.reason == reasons.Unreadable && payload == nil:
		return refusal("its content could not be read, so it would run as an empty job; give --payload, or produce the job again and discard the entry")
	default:
		if payload != nil {
			r.Value = payload // only the user's own stage knows what it means
		}
		return nil
	}
	if err != nil {
		return err
	}
	j.Tenant, j.Order = string(e.Tenant), string(e.Order)
	return d.checkOutputs(ctx, j.Stage, formats.Size(e.Order, e.Payload, e.AppendHeaders(nil)))
}

// prepareSource is for the rekey and for an in-place applier, which parse the record themselves.
func (d *connection) prepareSource(ctx context.Context, j *job, payload []byte) (e codecs.Event, err error) {
	r := &j.repair.Record
	var old codecs.Event
	why := d.parser.Parse(r, &old)
	if why != nil && why.Transient {
		return e, why.Err()
	}
	// Only an event that parks its order has been sequenced, and so may have reached the sink.
	var key string
	if d.source.InPlace != "" && (payload != nil || old.Key != nil) {
		parking, err := d.onlyParking(ctx, []*job{j})
		if err != nil {
			return e, err
		}
		if len(parking) > 0 {
			if key, err = d.keyOf(j.Stage, &old); err != nil {
				return e, err
			}
		}
	}
	old.MarkReplay(r, key)
	if payload != nil {
		r.Value = payload
	}
	if why := d.parser.Parse(r, &e); why != nil && (why.Reason != reasons.Tombstone || d.parser.Tombstones != "skip") {
		return e, unusable(why)
	}
	if changed := sameEvent(&old, &e, true); changed != nil && key != "" {
		return e, changed
	}
	if d.source.InPlace != "" {
		j.repair.Row = orderkey.Append(nil, e.Order, e.Tenant)
	}
	return e, nil
}

// keyOf returns the idempotency key that an applier's stage gives an event.
func (d *connection) keyOf(stage string, e *codecs.Event) (string, error) {
	applier, err := d.Applier(strings.TrimPrefix(stage, topology.ApplyGroup(d.Name, "")))
	if err != nil {
		return "", err
	} else if applier == nil {
		return "", refusal("its applier has been reset, and has not started since")
	}
	return e.IdempotencyKey(applier.KeyScope(d.Name), d.parser.Versions == order.Arrival), nil
}

// prepareEvent is for the stages after the rekey, which trust its headers.
func (d *connection) prepareEvent(j *job, payload []byte, released bool) (e codecs.Event, err error) {
	r := &j.repair.Record
	var old codecs.Event
	if !old.Read(r) {
		return e, refusal("Orderly did not write this record; discard it, and produce the event to the source")
	}
	old.Replayed = !released
	if payload == nil {
		r.Headers = old.AppendHeaders(nil)
		return old, nil
	}
	if err := d.parseRekeyed(&old, payload, &e); err != nil {
		return e, err
	}
	if d.parser.EventIDField == envelopes.Rule {
		e.ID = old.ID // it may be a digest of the payload
	}
	e.NewRoute, e.Handover, e.Replayed = old.NewRoute, old.Handover, old.Replayed
	e.Origin, e.Tie, e.Era, e.Seed = old.Origin, old.Tie, old.Era, old.Seed
	if d.parser.Versions == order.Arrival {
		e.Version = old.Version
	}
	if released {
		key, err := d.keyOf(j.Stage, &old)
		if err != nil {
			return e, err
		}
		e.Key = []byte(key)
	}
	r.Value, r.Headers = payload, e.AppendHeaders(nil)
	return e, sameEvent(&old, &e, released)
}

func sameEvent(old, corrected *codecs.Event, released bool) error {
	const remedy = "; keep it, or discard the entry and produce a new event to the source"
	switch {
	case !bytes.Equal(old.Tenant, corrected.Tenant):
		return refusal(fmt.Sprintf("the payload changes the tenant from %q to %q%s", old.Tenant, corrected.Tenant, remedy))
	case !bytes.Equal(old.Order, corrected.Order):
		return refusal(fmt.Sprintf("the payload changes the order from %q to %q%s", old.Order, corrected.Order, remedy))
	case released && !bytes.Equal(old.Version, corrected.Version):
		return refusal(fmt.Sprintf("the payload changes the released version from %s to %s%s", old.Version, corrected.Version, remedy))
	}
	return nil
}

// checkOutputs refuses an event that the stage could not pass on.
func (d *connection) checkOutputs(ctx context.Context, group string, size int) error {
	stage, err := d.stage(group)
	if err != nil || stage == nil {
		return err
	}
	for name, topic := range stage.Topics {
		if !topic.Read && name != stage.Table && name != catalog.QuarantineTopic(d.Name) {
			if err := d.checkSize(ctx, name, size); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *connection) checkSize(ctx context.Context, name string, size int) error {
	topic, err := d.topic(ctx, name)
	if err == nil && size > topic.MaxBytes() {
		return refusal(fmt.Sprintf("%d bytes do not fit topic %s, whose max.message.bytes is %d; raise that, or give a smaller --payload",
			size, name, topic.MaxBytes()))
	}
	return err
}
