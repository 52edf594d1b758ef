package service_test

import (
	"github.com/lovoo/goka"

	"github.com/orderly/orderly/pipeline"
	"github.com/orderly/orderly/pipeline/service"
	"github.com/orderly/orderly/processors/sequence"
)

// This is the whole main function of a command that counts each order's events.
func ExampleMain() {
	service.Main("count", func(config *pipeline.Config) *goka.GroupGraph {
		return sequence.After(config.Name, "count", pipeline.Typed(func(_ *pipeline.Context, _ struct{}, events *int) error {
			*events++
			return nil
		}))
	})
}
