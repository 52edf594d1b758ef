package gokabridge

import (
	"errors"
	"fmt"
	"hash"
	"reflect"

	"github.com/lovoo/goka"
)

// Options is what goka.ProcessorOptions have set. A field that none has set is zero.
type Options struct {
	ClientID    string
	Hasher      func() hash.Hash32
	NilHandling goka.NilHandling
	Wrapper     goka.ContextWrapper
	Rebalance   goka.RebalanceCallback
	Headers     goka.Headers
	// Standby stands for both WithHotStandby and WithRecoverAhead.
	Standby bool
}

// refusedBuilders names the option that sets each of goka's builders, and what takes its place.
var refusedBuilders = [][3]string{
	{"storage", "WithStorageBuilder", "Config.StateDir says where rows are cached"},
	{"consumerSarama", "WithConsumerSaramaBuilder", "Config has the connection's settings"},
	{"consumerGroup", "WithConsumerGroupBuilder", "Config has the connection's settings, and Config.Start the first offsets"},
	{"producer", "WithProducerBuilder", "Config has the connection's settings and the compression"},
	{"topicmgr", "WithTopicManagerBuilder", "Config.ReplicationFactor and Config.NoCreate say how topics are made"},
}

// ReadOptions applies options to a graph, and refuses those that would have no effect although results depend on them.
// An option is a function of a type that goka does not export, so only reflection can call it.
func ReadOptions(graph *goka.GroupGraph, options []goka.ProcessorOption) (Options, error) {
	applied := reflect.New(reflect.TypeFor[goka.ProcessorOption]().In(0).Elem())
	for _, option := range options {
		reflect.ValueOf(option).Call([]reflect.Value{applied, reflect.ValueOf(graph)})
	}
	set := applied.Elem()
	for _, builder := range refusedBuilders {
		if !set.FieldByName("builders").FieldByName(builder[0]).IsNil() {
			return Options{}, fmt.Errorf("remove goka.%s: %s", builder[1], builder[2])
		}
	}
	if !set.FieldByName("updateCallback").IsNil() {
		return Options{}, errors.New("remove goka.WithUpdateCallback: rows are restored as they were written, so convert them in the table's codec")
	}
	return Options{
		ClientID:    field[string](set, "clientID"),
		Hasher:      field[func() hash.Hash32](set, "hasher"),
		NilHandling: field[goka.NilHandling](set, "nilHandling"),
		Wrapper:     field[goka.ContextWrapper](set, "contextWrapper"),
		Rebalance:   field[goka.RebalanceCallback](set, "rebalanceCallback"),
		Headers:     field[goka.Headers](set, "producerDefaultHeaders"),
		Standby:     field[bool](set, "hotStandby") || field[bool](set, "recoverAhead"),
	}, nil
}

func field[T any](of reflect.Value, name string) T { return *pointer[T](of.FieldByName(name).Addr()) }

// Wrap returns the context that a callback gets.
func (o *Options) Wrap(c goka.Context) goka.Context {
	if o.Wrapper == nil {
		return c
	}
	return o.Wrapper(c)
}
