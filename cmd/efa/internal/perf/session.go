package perf

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"

	"github.com/efa-go/verbs/cmd/efa/internal/size"
)

// Observer is told of a run as it goes, on the goroutine that started it.
type Observer interface {
	Planned(Plan)
	Measured(Result)
}

// Quiet is an Observer that ignores all.
type Quiet struct{}

// Planned does nothing.
func (Quiet) Planned(Plan) {}

// Measured does nothing.
func (Quiet) Measured(Result) {}

// session is one end of a run.
type session struct {
	*control
	plan  Plan
	lanes []*lane
	// fail ends the session's context. The first cause is the one that counts.
	fail context.CancelCauseFunc
}

// Lead runs the end that posts the requests, and closes conn. If ctx ends, the error
// is its cause.
func Lead(ctx context.Context, conn net.Conn, c Config, o Observer) error {
	return run(ctx, conn, &c, leader, o)
}

// Follow is like Lead, for the end that is the target.
func Follow(ctx context.Context, conn net.Conn, c Config, o Observer) error {
	return run(ctx, conn, &c, follower, o)
}

// Local runs both ends in this process, and opens no socket. Each device's requests go
// to the next in the list, and those of the last to the first.
func Local(ctx context.Context, c Config, o Observer) error {
	near, far := net.Pipe()
	other := c
	other.Devices = slices.Concat(c.Devices[1:], c.Devices[:1])
	followed := make(chan error, 1)
	go func() { followed <- Follow(ctx, far, other, Quiet{}) }()
	err, farErr := Lead(ctx, near, c, o), <-followed
	if _, hearsay := errors.AsType[peerError](err); hearsay {
		return cmp.Or(farErr, err)
	}
	return cmp.Or(err, farErr)
}

func run(ctx context.Context, conn net.Conn, c *Config, r role, o Observer) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	s := &session{control: openControl(ctx, conn, c.Timeout, fail), fail: fail}
	err := s.measure(ctx, c, r, o)
	fail(err)
	if err != nil && len(s.lanes) > 0 {
		err = context.Cause(ctx) // a lane's error may only follow from it
	}
	s.close(err)
	for _, l := range s.lanes {
		err = errors.Join(err, l.close())
	}
	return err
}

func (s *session) measure(ctx context.Context, c *Config, r role, o Observer) error {
	theirs, err := s.call(ctx, message{Kind: kindHello, Hello: c.hello()}, kindHello)
	if err != nil {
		return err
	}
	if s.plan, err = c.agree(theirs.Hello); err != nil {
		return err
	}
	if err := s.openLanes(ctx, c, r); err != nil {
		return err
	}
	o.Planned(s.plan)
	measureSize := map[role]func(context.Context, size.Bytes) (Result, error){leader: s.lead, follower: s.follow}[r]
	for _, length := range s.plan.Sizes {
		result, err := measureSize(ctx, length)
		if err != nil {
			return err
		}
		o.Measured(result)
	}
	return nil
}

// openLanes need not wait for the peer's address handles, as the follower answers the
// first begin only once it holds them.
func (s *session) openLanes(ctx context.Context, c *Config, r role) error {
	ours := make([]address, len(c.Devices))
	for i, d := range c.Devices {
		e, err := openEndpoint(d, s.plan.Settings, c, r)
		if err != nil {
			return err
		}
		s.lanes = append(s.lanes, newLane(e, s.plan.Settings, r, i))
		if ours[i], err = e.address(); err != nil {
			return err
		}
	}
	theirs, err := s.call(ctx, message{Kind: kindAddresses, Addresses: ours}, kindAddresses)
	if err != nil {
		return err
	}
	if len(theirs.Addresses) != len(ours) {
		return fmt.Errorf("the peer sent %d addresses for %d devices", len(theirs.Addresses), len(ours))
	}
	return s.eachLane(func(l *lane) error { return l.connect(theirs.Addresses[l.index]) })
}

// eachLane runs f on all lanes side by side. A failure ends the session's context, so
// that the other lanes stop.
func (s *session) eachLane(f func(*lane) error) error {
	failures := make([]error, len(s.lanes))
	var group sync.WaitGroup
	for i, l := range s.lanes {
		group.Go(func() {
			if err := f(l); err != nil {
				failures[i] = fmt.Errorf("%s: %w", s.plan.Devices[i], err)
				s.fail(failures[i])
			}
		})
	}
	group.Wait()
	return cmp.Or(failures...)
}
