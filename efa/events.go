package efa

import (
	"context"
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/internal/sys"
)

// eventFile parks goroutines in Go's poller until a descriptor of libibverbs has
// an event to read.
type eventFile struct {
	file *os.File
	conn syscall.RawConn
	// waiting is a semaphore that admits one waiter at a time, since a file has one deadline.
	waiting chan struct{}
	closed  chan struct{}
	once    sync.Once

	// The waiter's function and its result. They lie here so that a wait allocates nothing.
	try        func() (done bool, err error)
	tryErr     error
	onReadable func(uintptr) bool
}

// errWoken is what wait returns when the file is closed.
var errWoken = errors.New("closed while waiting")

func newEventFile(fd int32) (*eventFile, error) {
	file, err := sys.Pollable(int(fd))
	if err != nil {
		return nil, err
	}
	conn, err := file.SyscallConn()
	e := &eventFile{file: file, conn: conn, waiting: make(chan struct{}, 1), closed: make(chan struct{})}
	e.onReadable = func(uintptr) (done bool) {
		done, e.tryErr = e.try()
		return done || e.tryErr != nil
	}
	return e, err
}

// wait calls try at once, and again whenever the descriptor becomes readable, until
// try is done or fails. Only one try runs at a time.
func (e *eventFile) wait(ctx context.Context, try func() (done bool, err error)) error {
	if e == nil {
		return errWoken
	}
	select {
	case e.waiting <- struct{}{}:
		defer func() { <-e.waiting }()
	case <-e.closed:
		return errWoken
	case <-ctx.Done():
		return ctx.Err()
	}
	e.try = try
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, e.wake)()
	}

	// The context of an earlier waiter may still call wake, which costs only another try.
	for {
		if e.file.SetReadDeadline(time.Time{}) != nil {
			return errWoken
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		err := e.conn.Read(e.onReadable)
		if err == nil {
			return e.tryErr
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return errWoken
		}
	}
}

// wake makes the waiter check its context and call try again.
func (e *eventFile) wake() { _ = e.file.SetReadDeadline(time.Unix(1, 0)) } // it fails only after close

// close wakes the waiters, and returns once no try is running.
func (e *eventFile) close() {
	e.once.Do(func() {
		close(e.closed)
		_ = e.file.Close() // our own duplicate, which was never written
	})
}

// await is eventFile.wait for a method of r. The context's error is returned unwrapped.
func (r *resource) await(ctx context.Context, op string, e *eventFile, try func() (bool, error)) error {
	if ctx == nil {
		return invalid(op, causeNilContext)
	}
	if r.isCopy() {
		return r.closedError(op)
	}
	err := e.wait(ctx, try)
	switch {
	case errors.Is(err, errWoken):
		return r.closedError(op)
	case err != nil && errors.Is(err, ctx.Err()):
		return err
	}
	return failed(op, err)
}

const causeNilContext = "the context is nil; pass context.Background() to wait with no limit"

// noEvent reports whether a read of events only found none.
func noEvent(err error) bool { return errors.Is(err, syscall.EAGAIN) }

// AsyncEvent is something that happened to the device outside any request (struct
// ibv_async_event). EFA's driver is not known to raise any but the kernel's own, when
// the device is removed.
type AsyncEvent struct {
	Type EventType
	// One of these is set, for an event of a QP, a CQ or a port. QP and CQ stay nil
	// for an object that is being closed.
	QP   *QP `json:"-"`
	CQ   *CQ `json:"-"`
	Port int
}

// String returns the type in libibverbs' words (ibv_event_type_str).
func (e AsyncEvent) String() string {
	if text, err := verbs.EventTypeStr(e.Type); err == nil {
		return text
	}
	return e.Type.String()
}

// eventSubject says which member of an event's union is set.
type eventSubject int

const (
	ofOther eventSubject = iota // the device, or an object that this package does not make
	ofCQ
	ofQP
	ofPort
)

// eventSubjects has every type of event in the headers, which a test checks.
var eventSubjects = map[EventType]eventSubject{
	verbs.EventCQErr:             ofCQ,
	verbs.EventQPFatal:           ofQP,
	verbs.EventQPReqErr:          ofQP,
	verbs.EventQPAccessErr:       ofQP,
	verbs.EventCommEst:           ofQP,
	verbs.EventSQDrained:         ofQP,
	verbs.EventPathMig:           ofQP,
	verbs.EventPathMigErr:        ofQP,
	verbs.EventQPLastWQEReached:  ofQP,
	verbs.EventPortActive:        ofPort,
	verbs.EventPortErr:           ofPort,
	verbs.EventLIDChange:         ofPort,
	verbs.EventPKeyChange:        ofPort,
	verbs.EventSMChange:          ofPort,
	verbs.EventClientReregister:  ofPort,
	verbs.EventGIDChange:         ofPort,
	verbs.EventDeviceFatal:       ofOther,
	verbs.EventDeviceSpeedChange: ofOther,
	verbs.EventSRQErr:            ofOther,
	verbs.EventSRQLimitReached:   ofOther,
	verbs.EventWQFatal:           ofOther,
}

// NextAsyncEvent waits for the device's next event, and acknowledges it
// (ibv_get_async_event).
func (c *Context) NextAsyncEvent(ctx context.Context) (event AsyncEvent, err error) {
	c = orClosed(c)
	err = c.res.await(ctx, "wait for async event", c.events, func() (bool, error) {
		var raw verbs.AsyncEvent
		if err := verbs.GetAsyncEvent(c.raw, &raw); noEvent(err) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		defer func() { _ = verbs.AckAsyncEvent(&raw) }() // it fails only with no library
		event.Type = raw.EventType
		switch eventSubjects[raw.EventType] {
		case ofCQ:
			event.CQ = c.cqs.find(*raw.Element.CQ())
		case ofQP:
			event.QP = c.qps.find(*raw.Element.QP())
		case ofPort:
			event.Port = int(*raw.Element.PortNum())
		}
		return true, nil
	})
	return event, err
}

// AsyncFD returns the descriptor that is readable while an async event waits, for a
// program with a poller of its own, or -1 after Close. It stays c's: read it only
// through NextAsyncEvent.
func (c *Context) AsyncFD() int {
	c = orClosed(c)
	return c.res.descriptor(func() int32 { return c.raw.AsyncFD })
}

func (r *resource) descriptor(get func() int32) int {
	fd := -1
	_ = r.use("get descriptor", func() error { // -1 says that it is closed
		fd = int(get())
		return nil
	})
	return fd
}
