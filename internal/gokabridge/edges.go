package gokabridge

import (
	"reflect"
	"runtime"
	"slices"
	"sync"
	"weak"

	"github.com/lovoo/goka"
)

// notes has a value for each edge that was given one, for as long as the edge lives.
//
// An edge has no room for it: goka.DefineGroup drops an edge of a type that is not its own, and goka's tester refuses
// a wrapped codec if anything else uses the topic with the plain one.
var notes sync.Map

// address returns what identifies an edge. goka's edges are pointers, and a graph keeps the ones that it was given.
func address(edge goka.Edge) *byte { return (*byte)(reflect.ValueOf(edge).UnsafePointer()) }

// WithNote attaches a value to the result of goka.Input or goka.Output, and returns that edge.
func WithNote[T any](edge goka.Edge, note T) goka.Edge {
	key := weak.Make(address(edge))
	notes.Store(key, note)
	runtime.AddCleanup(address(edge), notes.Delete, any(key))
	return edge
}

// NoteOf returns the value that [WithNote] attached to one of a graph's edges.
func NoteOf[T any](edge goka.Edge) (T, bool) {
	stored, _ := notes.Load(weak.Make(address(edge)))
	note, ok := stored.(T)
	return note, ok
}

// HasVisitor reports whether a graph has a goka.Visitor of that name. goka lists those as edges with no codec.
func HasVisitor(graph *goka.GroupGraph, name string) bool {
	return slices.ContainsFunc(graph.AllEdges(), func(e goka.Edge) bool { return e.Codec() == nil && e.Topic() == name })
}
