package topics

import (
	"context"
	"errors"
	"strings"

	"github.com/orderly/orderly/internal/catalog"
	"github.com/orderly/orderly/internal/kafka"
	"github.com/orderly/orderly/pipeline/fault"
)

// describe looks a topic up. For a missing stream of the pipeline, it returns the outlet that replaces it, if any,
// and makes that the layout's input.
func (s *Set) describe(ctx context.Context, name string) (*kafka.Topic, error) {
	topic, missing := s.cluster.Describe(ctx, name)
	input := s.layout.Input(name)
	if !errors.Is(missing, kafka.ErrNoTopic) && !kafka.Denied(missing) || input < 0 || !strings.HasPrefix(name, s.layout.Pipeline+".") {
		return topic, missing
	}
	records, err := catalog.Open(ctx, s.cluster, s.layout.Pipeline)
	if errors.Is(err, catalog.ErrNoPipeline) || kafka.Denied(err) {
		return nil, missing
	} else if err != nil {
		return nil, err
	}
	outlet, err := records.Outlet(name)
	if err != nil {
		return nil, err
	} else if outlet == nil || !outlet.Replaces {
		return nil, missing
	}
	if s.layout.Input(outlet.Topic) >= 0 || s.layout.writes(outlet.Topic) {
		return nil, errors.New("topic " + outlet.Topic + " takes the place of the input " + name + ", so the graph cannot also read or write it")
	}
	if topic, err = s.cluster.Describe(ctx, outlet.Topic); err != nil {
		return nil, err
	}
	s.layout.Inputs[input].Topic = outlet.Topic
	if s.layout.Main == name {
		s.layout.Main = outlet.Topic
	}
	return topic, nil
}

// CheckOutlets stops the stage if it reads an outlet that is no longer fit for that.
func (s *Set) CheckOutlets(ctx context.Context) error {
	own, ok := s.Own.(*kept)
	if !ok {
		return nil
	}
	for _, input := range s.layout.Declared() {
		err := own.catalog.CheckReplacement(ctx, input)
		if errors.Is(err, catalog.ErrUnfit) {
			return fault.Fatal(err)
		} else if err != nil {
			return err
		}
	}
	return nil
}
