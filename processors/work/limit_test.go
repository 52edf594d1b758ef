package work_test

import (
	"context"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Otherwise workers that stop together would pass a record along until it had no deliveries left.
func TestAStopSavesWhatItsLastFetchBrings(t *testing.T) {
	r := newRig(t)
	if r.Real {
		t.Skip("holds a request")
	}
	fetching, produced := make(chan struct{}), make(chan struct{})
	r.Fake.ControlKey(kmsg.ShareFetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		if fetch := req.(*kmsg.ShareFetchRequest); *fetch.GroupID == r.config.Group && fetch.MaxRecords == 1 {
			r.Fake.DropControl()
			close(fetching)
			r.Fake.SleepControl(func() { <-produced })
		}
		return nil, nil, false
	})
	r.config.Handler = succeed
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	w, err := r.config.Open(ctx)
	must(t, err)
	result := make(chan error)
	go func() { result <- w.Run(ctx) }()
	<-fetching
	stop()
	r.Produce(&kgo.Record{Topic: r.config.Source, Value: []byte(`{}`)})
	close(produced)
	must(t, <-result)
	if len(r.quarantine()) != 1 {
		t.Error("the stop spent a delivery, and did not write the job that it acquired")
	}
}
