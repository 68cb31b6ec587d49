package helpers

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"sync"
	"time"
)

const opStore = "group store"

// groupStore is a rank's handle on the keys that rank 0 keeps. Rank 0's own passes its frames
// to the table directly.
type groupStore struct {
	addr net.Addr
	send func(frame)
	// leave tells the other ranks, and returns when that is done.
	leave func()
	// hint returns what may explain why ranks are missing.
	hint func() string

	// ended is done once no more frames will be delivered, and its cause says why.
	ended context.Context
	end   context.CancelCauseFunc

	mu       sync.Mutex
	lastID   uint64
	requests map[uint64]*frameQueue
	counts   map[string]uint64
}

func newGroupStore(s groupSettings) *groupStore {
	store := &groupStore{requests: map[uint64]*frameQueue{}, counts: map[string]uint64{}, hint: s.sizeHint}
	store.ended, store.end = context.WithCancelCause(context.Background())
	return store
}

func (s groupSettings) sizeHint() string {
	if s.sizeFrom == "" {
		return ""
	}
	return fmt.Sprintf(" (the size of %d is from %s)", s.size, s.sizeFrom)
}

// deliver passes a frame from rank 0 to its request, if that still runs.
func (s *groupStore) deliver(f frame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	answers := s.requests[f.id]
	if answers == nil {
		return
	}
	overflow := answers.add(f)
	if overflow {
		delete(s.requests, f.id)
		answers.add(frame{kind: frameDone, value: fmt.Appendf(nil,
			"the watch has fallen %d GiB or %d events behind; watch a longer prefix, or do less for each event", maxBacklogBytes>>30, maxBacklog)})
	}
}

// request sends f, and passes the answers to visit until that returns false or one is frameDone.
func (s *groupStore) request(ctx context.Context, f frame, visit func(frame) bool) error {
	switch {
	case ctx == nil:
		return nilContext(opStore)
	case len(f.key) > MaxKeySize || len(f.value) > MaxValueSize:
		return invalid(opStore, "the key has %d bytes and the value %d, and the limits are %d and %d", len(f.key), len(f.value), MaxKeySize, MaxValueSize)
	case s.ended.Err() != nil:
		return context.Cause(s.ended)
	case ctx.Err() != nil:
		return ctx.Err()
	}
	answers := newFrameQueue()
	f.id = s.register(answers)
	defer s.unregister(f)
	f.value = bytes.Clone(f.value)
	s.send(f)

	for {
		// What was delivered before the end is still passed on.
		ended := context.Cause(s.ended)
		for _, answer := range answers.takeAll() {
			if answer.kind == frameDone {
				return answer.failure()
			}
			if !visit(answer) {
				return nil
			}
		}
		if ended != nil {
			return ended
		}
		select {
		case <-answers.ready:
		case <-s.ended.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *groupStore) register(answers *frameQueue) (id uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastID++
	s.requests[s.lastID] = answers
	return s.lastID
}

func (s *groupStore) unregister(request frame) {
	if request.kind == frameWatch {
		s.send(frame{kind: frameUnwatch, id: request.id})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.requests, request.id)
}

// takenError is fs.ErrExist in rank 0's words.
type takenError string

func (e takenError) Error() string { return string(e) }
func (takenError) Unwrap() error   { return fs.ErrExist }

// failure is the error in a frameDone or a frameRefusal.
func (f frame) failure() error {
	switch reason := peerText(string(f.value)); {
	case f.status == statusExists:
		return takenError(reason)
	case reason != "":
		return errors.New(reason)
	}
	return nil
}

func skipFrame(frame) bool { return true }

func (s *groupStore) Put(ctx context.Context, key string, value []byte) error {
	return s.request(ctx, frame{kind: framePut, key: key, value: value}, skipFrame)
}

func (s *groupStore) Delete(ctx context.Context, key string) error {
	return s.request(ctx, frame{kind: frameDelete, key: key}, skipFrame)
}

func (s *groupStore) Watch(ctx context.Context, prefix string, visit func(Event) bool) error {
	if visit == nil {
		return invalid(opStore, "Watch has no function to call")
	}
	return s.request(ctx, frame{kind: frameWatch, key: prefix}, func(f frame) bool {
		switch {
		case f.kind == frameSet:
			return visit(Event{Kind: KeySet, Key: f.key, Value: f.value})
		case f.kind == frameGone && len(f.value) > 0:
			return visit(Event{Kind: KeyGone, Key: f.key, Cause: f.departure()})
		case f.kind == frameGone:
			return visit(Event{Kind: KeyGone, Key: f.key})
		}
		return visit(Event{Kind: Listed})
	})
}

func (s *groupStore) Next(name string) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts[name]++
	return s.counts[name]
}

func (s *groupStore) Close() error {
	s.end(closed(opStore, "Group"))
	s.leave()
	return nil
}

// admissionTime bounds one attempt to connect and be admitted, at both ends.
const admissionTime = 30 * time.Second

// refusedError is an answer that another attempt would not change.
type refusedError struct{ error }

func (e refusedError) Unwrap() error { return e.error }

var errStillOpen = errors.New("rank 0 still has the Group that this rank has closed, and has opened no other")

// dialGroup tries again after any failure but a refusal: rank 0 may start last, and its name
// may not resolve until it has.
func dialGroup(ctx context.Context, s groupSettings) (*groupStore, error) {
	config, err := groupTLS(s.key)
	if err != nil {
		return nil, err
	}
	last := errors.New("no answer")
	for pause := 10 * time.Millisecond; ; pause = min(pause*3/2, time.Second) {
		store, err := dialGroupOnce(ctx, s, config)
		if err == nil {
			return store, nil
		}
		if _, ok := errors.AsType[refusedError](err); ok {
			return nil, fmt.Errorf("rank %d cannot join rank 0 at %v: %w%s", s.rank, s.address, err, s.sizeHint())
		}
		// A dial can meet the deadline before ctx does, and then says nothing of rank 0.
		deadline, limited := ctx.Deadline()
		if ctx.Err() == nil && (!limited || time.Now().Before(deadline)) {
			last = err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			if errors.Is(last, errStillOpen) {
				return nil, fmt.Errorf("rank %d could not join at %v: %s; all ranks must open it again: %w", s.rank, s.address, errStillOpen.Error(), ctx.Err())
			}
			return nil, fmt.Errorf("rank %d could not reach rank 0 at %v (%s)%s; check that it runs there, with this version of efa, "+
				"and that the security group passes that TCP port: %w", s.rank, s.address, last.Error(), s.sizeHint(), ctx.Err())
		}
	}
}

func dialGroupOnce(ctx context.Context, s groupSettings, config *tls.Config) (*groupStore, error) {
	ctx, cancel := context.WithTimeout(ctx, admissionTime)
	defer cancel()
	raw, err := s.address.Dial(ctx)
	if err != nil {
		return nil, err
	}
	conn := newGroupConn(tls.Client(raw, config))
	keep := context.AfterFunc(ctx, conn.close)
	timeout, err := askAdmission(conn.conn, s)
	if !keep() || err != nil {
		conn.close()
		return nil, errors.Join(err, ctx.Err())
	}

	store := newGroupStore(s)
	store.addr = raw.RemoteAddr()
	store.send = conn.send
	var serving sync.WaitGroup
	store.leave = sync.OnceFunc(func() {
		conn.sayBye(leftf("rank %d has closed its Group", s.rank), timeout)
		serving.Wait()
	})
	deliver := func(f frame) error {
		store.deliver(f)
		return nil
	}
	serving.Go(func() { conn.serve(0, timeout, deliver, func(why leftError) { store.end(why) }) })
	return store, nil
}

// askAdmission returns the group's timeout.
func askAdmission(conn *tls.Conn, s groupSettings) (time.Duration, error) {
	errStranger := refusedError{errors.New("what listens there is no rank 0 of this version of efa; check the address and the port")}
	err := conn.Handshake()
	if _, notTLS := errors.AsType[tls.RecordHeaderError](err); notTLS {
		return 0, errStranger
	}
	if errors.Is(err, errWrongKey) {
		return 0, refusedError{errWrongKey}
	}
	if err != nil {
		return 0, err
	}
	hello, err := json.Marshal(groupHello{Version: groupVersion, Job: s.job, Rank: s.rank, Size: s.size})
	if err != nil {
		return 0, err
	}
	if err := (frame{kind: frameHello, value: hello}).writeTo(conn); err != nil {
		return 0, err
	}
	answer, err := readFrame(conn)
	switch {
	case err != nil:
		return 0, err
	case answer.kind == frameRefusal && answer.status == statusLater:
		return 0, errStillOpen
	case answer.kind == frameRefusal && len(answer.value) > 0:
		return 0, refusedError{answer.failure()}
	case answer.kind != frameWelcome || len(answer.value) != 8:
		return 0, errStranger
	}
	return max(time.Duration(binary.LittleEndian.Uint64(answer.value)), minGroupTimeout), nil
}
