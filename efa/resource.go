package efa

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// resource is the lifetime of one object: who may use it, what it depends on, and
// when it may be destroyed. The zero value is closed.
type resource struct {
	_ [0]sync.Mutex // so that go vet flags a copy
	// self tells a copy of an object, which would outlive its raw pointer, from the original.
	self     *resource
	kind     string
	state    lifeState
	users    int
	parents  []*resource
	children map[*resource]struct{}
	finalErr error // see closeQueue
}

type lifeState uint8

const (
	closed  lifeState = iota
	opening           // its parents cannot close while the verb that creates it runs
	open
	closing
	closeFailed // unusable, but its destruction failed and may be tried again
)

// lifetimeMu guards every resource. It is never held across a call into C.
var (
	lifetimeMu      sync.Mutex
	lifetimeChanged = sync.NewCond(&lifetimeMu)
)

// process is the parent of every Context. Through it each open object stays
// reachable, with the memory that it has pinned, whatever the program drops.
var process = resource{state: open}

// create runs build, and on success opens r as a child of parents. None of them
// can close in the meantime.
func (r *resource) create(op, kind string, parents []*resource, build func() error) error {
	lifetimeMu.Lock()
	err := r.link(op, parents...)
	if err == nil {
		r.self = r
		r.kind = kind
		r.state = opening
	}
	lifetimeMu.Unlock()
	if err != nil {
		return err
	}

	err = build()

	lifetimeMu.Lock()
	defer lifetimeMu.Unlock()
	r.state = open
	if err != nil {
		r.end()
	}
	return failed(op, err)
}

// dependOn makes the open r a child of parent too, if attach succeeds.
func (r *resource) dependOn(op string, parent *resource, attach func() error) error {
	lifetimeMu.Lock()
	var err error
	added := !slices.Contains(r.parents, parent)
	if added {
		err = r.link(op, parent)
	}
	lifetimeMu.Unlock()
	if err != nil {
		return err
	}
	err = attach()
	if err != nil && added {
		lifetimeMu.Lock()
		defer lifetimeMu.Unlock()
		delete(parent.children, r)
		r.parents = slices.DeleteFunc(r.parents, func(p *resource) bool { return p == parent })
	}
	return err
}

func (r *resource) link(op string, parents ...*resource) error {
	for _, p := range parents {
		if p.state != open || p.isCopy() {
			return p.closedError(op)
		}
	}
	for _, p := range parents {
		if p.children == nil {
			p.children = map[*resource]struct{}{}
		}
		p.children[r] = struct{}{}
	}
	r.parents = append(r.parents, parents...)
	return nil
}

func (r *resource) end() {
	for _, p := range r.parents {
		delete(p.children, r)
	}
	r.state = closed
	r.parents = nil
}

// use runs f while holding off Close.
func (r *resource) use(op string, f func() error) error {
	lifetimeMu.Lock()
	if r.state != open || r.isCopy() {
		defer lifetimeMu.Unlock()
		return r.closedError(op)
	}
	r.users++
	lifetimeMu.Unlock()

	defer func() {
		lifetimeMu.Lock()
		defer lifetimeMu.Unlock()
		r.users--
		if r.users == 0 {
			lifetimeChanged.Broadcast()
		}
	}()
	return f()
}

// query is use for a verb with a result.
func query[T any](r *resource, op string, f func() (T, error)) (result T, err error) {
	err = r.use(op, func() (err error) {
		result, err = f()
		return err
	})
	return result, failed(op, err)
}

// control is the body of every Control method.
func control[T any](r *resource, raw *T, f func(*T) error) error {
	if f == nil {
		return invalid("control", "the function is nil")
	}
	return r.use("control", func() error { return f(raw) })
}

// close refuses new uses, waits for those in progress, and runs destroy. If that
// fails, r stays unusable and holds its parents, and a later close tries again.
func (r *resource) close(destroy func() error) error { return r.closeOr(closeFailed, destroy) }

// closeOr is close that leaves r in the state onFailure if destroy fails.
func (r *resource) closeOr(onFailure lifeState, destroy func() error) error {
	if r.isCopy() {
		return r.closedError("close " + r.kind)
	}
	lifetimeMu.Lock()
	defer lifetimeMu.Unlock()
	for r.state == closing {
		lifetimeChanged.Wait()
	}
	if r.state == closed {
		return nil
	}
	op := "close " + r.kind
	if len(r.children) > 0 {
		return &Error{Op: op, Errno: syscall.EBUSY, Cause: "still in use by " + r.listChildren() + "; close those first"}
	}
	r.state = closing
	for r.users > 0 {
		lifetimeChanged.Wait()
	}

	lifetimeMu.Unlock()
	err := destroy()
	lifetimeMu.Lock()

	r.state = onFailure
	if err == nil {
		r.end()
	}
	lifetimeChanged.Broadcast()
	return failed(op, err)
}

// closeQueue is close for a QP or a CQ. Before release 48, libefa frees their rings before it
// asks the driver, and a second try would free them again. So there the first failure is final.
func (r *resource) closeQueue(destroy func() error) error {
	return r.close(func() error {
		if r.finalErr != nil {
			return r.finalErr
		}
		err := destroy()
		if errno, ok := errors.AsType[syscall.Errno](err); ok && !featureDestroyRetry.inLibrary() {
			r.finalErr = &Error{Op: "close " + r.kind, Errno: errno, Cause: fmt.Sprintf(
				"the %s stays until the process ends, since trying again needs rdma-core %d or later", r.kind, featureDestroyRetry.release)}
		}
		return cmp.Or(r.finalErr, err)
	})
}

// listChildren names r's children, as in "1 CQ, 2 QPs".
func (r *resource) listChildren() string {
	counts := map[string]int{}
	for child := range r.children {
		counts[child.kind]++
	}
	var parts []string
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		part := fmt.Sprintf("%d %s", counts[kind], kind)
		if counts[kind] > 1 {
			part += "s"
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, ", ")
}

// isCopy and closedError need no lock: self and kind are fixed before an object is handed out.
func (r *resource) isCopy() bool { return r.self != r && r.self != nil }

func (r *resource) closedError(op string) error {
	if r.kind == "" {
		return &sentinelError{ErrClosed, op, "the object is nil, or was not made by this package"}
	}
	if r.isCopy() {
		return &sentinelError{ErrClosed, op, "this is a copy of the " + r.kind + "; keep and pass the pointer that was returned for it"}
	}
	return &sentinelError{ErrClosed, op, "the " + r.kind + " is closed"}
}

// orClosed lets a method treat a nil object as a closed one.
func orClosed[T any](object *T) *T {
	if object == nil {
		return new(T)
	}
	return object
}
