// Package window orders the unfinished work of one lane. It has no lock, clock or I/O.
//
// A window keeps two rules:
//
//  1. Tasks with the same key run one at a time, in the order of admission.
//  2. A task leaves the window only when it and all earlier tasks have finished. That point is the watermark.
//
// So what has left the window is always what a serial run of some prefix of the input would have made.
package window

import "iter"

// Slot is a task's place in a window. The task holds it by value, so that admission allocates no node.
type Slot[T any] struct {
	task T
	key  []byte
	// next is the next slot in the window, and follower the next one with the same key.
	next, follower     *Slot[T]
	admitted, finished bool
}

// Admitted reports whether the slot has entered a window.
func (s *Slot[T]) Admitted() bool { return s.admitted }

// Follower returns the next task with the same key, if one is admitted.
func (s *Slot[T]) Follower() (task T, ok bool) {
	if s.follower == nil {
		return task, false
	}
	return s.follower.task, true
}

// Window is the admitted tasks that are not behind the watermark, oldest first. The zero value is empty.
type Window[T any] struct {
	first, last *Slot[T]
	// busy has the last slot of each key that has an unfinished one.
	busy map[string]*Slot[T]
}

// Admit puts a task behind all earlier ones, and reports whether it may run now. If not, it may run when
// [Window.Finish] returns it. The key must not change until the task has finished.
func (w *Window[T]) Admit(s *Slot[T], task T, key []byte) (runnable bool) {
	w.append(s, task)
	if w.busy == nil {
		w.busy = map[string]*Slot[T]{}
	}
	s.key = key
	ahead := w.busy[string(key)]
	w.busy[string(key)] = s
	if ahead != nil {
		ahead.follower = s
	}
	return ahead == nil
}

// AdmitFinished adds a task that has nothing to run, and only waits for the watermark.
func (w *Window[T]) AdmitFinished(s *Slot[T], task T) {
	w.append(s, task)
	s.finished = true
}

func (w *Window[T]) append(s *Slot[T], task T) {
	s.task, s.admitted = task, true
	if w.last == nil {
		w.first = s
	} else {
		w.last.next = s
	}
	w.last = s
}

// Finish marks a task as finished, and returns the next task of its key, which may run now.
func (w *Window[T]) Finish(s *Slot[T]) (follower T, ok bool) {
	s.finished = true
	if s.follower == nil {
		delete(w.busy, string(s.key))
	}
	return s.Follower()
}

// PopCommittable moves the watermark over the oldest task and returns it, if that task has finished.
func (w *Window[T]) PopCommittable() (task T, ok bool) {
	s := w.first
	if s == nil || !s.finished {
		return task, false
	}
	w.first = s.next
	if w.first == nil {
		w.last = nil
	}
	return s.task, true
}

// Oldest returns the task at the watermark, unless the window is empty.
func (w *Window[T]) Oldest() (task T, ok bool) {
	if w.first == nil {
		return task, false
	}
	return w.first.task, true
}

// Unfinished yields the tasks that have not finished, oldest first.
func (w *Window[T]) Unfinished() iter.Seq[T] {
	return func(yield func(T) bool) {
		for s := w.first; s != nil; s = s.next {
			if !s.finished && !yield(s.task) {
				return
			}
		}
	}
}

// BusyKeys returns how many keys have an unfinished task.
func (w *Window[T]) BusyKeys() int { return len(w.busy) }
