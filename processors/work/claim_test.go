package work_test

import (
	"strings"
	"testing"

	"github.com/orderly/orderly/processors/work"
)

// open starts nothing, and returns why a worker with these settings could not.
func (r *rig) open(config work.Config) error {
	config.Handler = succeed
	w, err := config.Open(r.t.Context())
	if err == nil {
		r.run(w.Run)()
	}
	return err
}

func TestAGroupHasOneSourceAndOneName(t *testing.T) {
	r := newRig(t)
	must(t, r.open(r.config))
	source, name, both := r.config, r.config, r.config
	source.Source, name.Name = r.config.Source+"2", r.config.Name+"2"
	both.Source, both.Name = source.Source, name.Name
	r.CreateTopic(source.Source, 1, nil)
	for want, config := range map[string]work.Config{"has the jobs of " + r.config.Source: source, "--name " + r.config.Name: name} {
		if err := r.open(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a refusal with %q", err, want)
		}
	}
	must(t, r.open(both))
	must(t, r.open(r.config))
}

func TestAMigrationsTopicsAreOneSource(t *testing.T) {
	r := newRig(t)
	config, stop := r.route(succeed, 0)
	stop()
	must(t, r.open(r.config))
	r.config.Source = config.WorkTopic
	must(t, r.open(r.config))
}
