package perf

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"

	"github.com/efa-go/verbs/internal/errtext"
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

// RunClient runs the end that posts the requests, and closes conn. A pair that fails
// drops out, the others finish, and the error is a [*PairsError]. Against a peer of the
// first release, such a failure ends the run. If ctx ends, the error matches its cause.
func RunClient(ctx context.Context, conn net.Conn, c Config, o Observer) error {
	return (&session{config: &c, isClient: true}).run(ctx, conn, o)
}

// RunServer is like RunClient, for the end that is the target.
func RunServer(ctx context.Context, conn net.Conn, c Config, o Observer) error {
	return (&session{config: &c}).run(ctx, conn, o)
}

// Local runs both ends in this process, and opens no socket. Each device's requests go
// to the next in the list, and those of the last to the first.
func Local(ctx context.Context, c Config, o Observer) error {
	clientConn, serverConn := net.Pipe()
	server := c
	server.Devices, server.GPUs = rotated(c.Devices), rotated(c.GPUs)
	served := make(chan error, 1)
	go func() { served <- RunServer(ctx, serverConn, server, Quiet{}) }()
	err, serverErr := RunClient(ctx, clientConn, c, o), <-served

	// The server's own errors say more than the client's quotes of them.
	if failed, ok := errors.AsType[*PairsError](err); ok {
		atServer, _ := errors.AsType[*PairsError](serverErr)
		for i, f := range failed.Failures {
			if FromPeer(f.Err) && atServer != nil {
				if at := slices.IndexFunc(atServer.Failures, func(g Failure) bool { return g.Pair == f.Pair }); at >= 0 {
					failed.Failures[i].Err = atServer.Failures[at].Err
				}
			}
		}
		return err
	}
	if FromPeer(err) {
		return cmp.Or(serverErr, err)
	}
	return cmp.Or(err, serverErr)
}

func rotated[T any](list []T) []T {
	if len(list) == 0 {
		return list
	}
	return slices.Concat(list[1:], list[:1])
}

// session is one end of a run.
type session struct {
	*control
	config   *Config
	isClient bool
	// ctx ends with the run. The first cause that is given to stop is the one that counts.
	ctx  context.Context
	stop context.CancelCauseFunc

	plan Plan
	// perPair is that of the peer's hello.
	perPair bool
	pairs   []*pair
	// flows are in order of index. This end is the requester of some, and the responder
	// of the rest.
	flows, requesters, responders []*flow
}

// errPairsFailed ends a session that cannot go on without the pairs that have failed.
var errPairsFailed = errors.New("the peer has given up every pair")

func (s *session) run(ctx context.Context, conn net.Conn, o Observer) error {
	s.ctx, s.stop = context.WithCancelCause(ctx)
	defer s.stop(nil)
	for i := range s.config.Devices {
		p := &pair{index: i}
		p.ctx, p.cancel = context.WithCancelCause(s.ctx)
		s.pairs = append(s.pairs, p)
	}
	s.control = newControl(conn, s.config.Timeout)
	s.start(s.ctx, s.stop, s.failedAtPeer)
	err := s.measure(o)
	s.stop(err)
	outcome := s.outcome(err)
	if err != nil {
		err = outcome
	}
	s.close(err)
	for _, f := range s.flows {
		if f.endpoint == nil {
			continue
		}
		if closeErr := f.close(); closeErr != nil {
			outcome = errors.Join(outcome, closeErr)
		}
	}
	return outcome
}

// outcome adds the pairs that have failed to the error that ended the run, if one did.
func (s *session) outcome(err error) error {
	failed := &PairsError{Pairs: len(s.pairs)}
	for i, peerDevice := range s.plan.PeerDevices {
		if cause := s.pairs[i].failure(); cause != nil {
			failed.Failures = append(failed.Failures, Failure{Pair: i, Device: s.plan.Devices[i], PeerDevice: peerDevice, Err: cause})
		}
	}
	switch {
	case len(failed.Failures) == 0:
		return err
	case err == nil || errors.Is(err, errPairsFailed) || len(failed.Failures) == failed.Pairs: // the peer may have noticed that first
		return failed
	}
	return fmt.Errorf("%w; before that, %w", err, failed)
}

func (s *session) measure(o Observer) error {
	theirs, err := s.call(s.ctx, message{Kind: kindHello, Hello: s.config.hello()}, kindHello)
	if err != nil {
		return err
	}
	if s.plan, err = s.config.agree(theirs.Hello); err != nil {
		return err
	}
	s.perPair = theirs.Hello.PerPair
	if err := s.openFlows(); err != nil {
		return err
	}
	o.Planned(s.plan)
	measureSize := s.serveSize
	if s.isClient {
		measureSize = s.driveSize
	}
	for _, length := range s.plan.Sizes {
		result, err := measureSize(length)
		if err != nil {
			return err
		}
		o.Measured(result)
	}
	return nil
}

func (s *session) addFlows(reverse bool) {
	r, group := responder, &s.responders
	if s.isClient != reverse {
		r, group = requester, &s.requesters
	}
	for _, p := range s.pairs {
		f := newFlow(s.plan.Settings, r, p, len(s.flows))
		s.flows, *group = append(s.flows, f), append(*group, f)
	}
}

// openFlows need not wait for the peer's address handles, as each end sends or answers
// the first begin only once it holds them.
func (s *session) openFlows() error {
	if s.addFlows(false); s.plan.Bidirectional {
		s.addFlows(true)
	}
	ours := make([]*address, len(s.flows))
	err := s.each(s.flows, func(f *flow) (err error) {
		if f.endpoint, err = s.config.openEndpoint(f.pair.index, s.plan.Settings, f.role); err != nil {
			return err
		}
		at, err := f.address()
		if err == nil {
			ours[f.index] = at
		}
		return err
	})
	if err != nil {
		return err
	}
	theirs, err := s.call(s.ctx, message{Kind: kindAddresses, Addresses: ours}, kindAddresses)
	if err != nil {
		return err
	}
	if len(theirs.Addresses) != len(ours) {
		return fmt.Errorf("the peer sent %d addresses, and %d were due", len(theirs.Addresses), len(ours))
	}
	return s.each(s.flows, func(f *flow) error { return f.connect(theirs.Addresses[f.index]) })
}

// live returns the flows whose pair has not failed.
func live(flows []*flow) []*flow {
	return slices.DeleteFunc(slices.Clone(flows), func(f *flow) bool { return f.pair.failure() != nil })
}

// each runs do on the live flows side by side. An error fails the flow's pair, and the
// peer has been told when each returns. Its own error is that which ended the session.
func (s *session) each(flows []*flow, do func(*flow) error) error {
	var group sync.WaitGroup
	for _, f := range live(flows) {
		group.Go(func() {
			if err := do(f); err != nil {
				f.pair.fail(err)
			}
			s.reportFailure(f.pair)
		})
	}
	group.Wait()
	return context.Cause(s.ctx)
}

func (s *session) reportFailure(p *pair) {
	err := p.failure()
	switch {
	case err == nil:
		return
	case !s.perPair:
		s.stop(errPairsFailed)
	case !FromPeer(err):
		p.tellPeer.Do(func() {
			if err := s.send(message{Kind: kindFailed, Pair: p.index, Reason: errtext.Message(err)}); err != nil {
				s.stop(err)
			}
		})
	}
	s.stopIfNoPairIsLeft()
}

// failedAtPeer runs on the control connection's goroutine.
func (s *session) failedAtPeer(index int, err error) {
	if index < 0 || index >= len(s.pairs) {
		s.stop(blamePeer("the peer says that pair %d has failed, and there is no such pair", index))
		return
	}
	s.pairs[index].fail(err)
	s.stopIfNoPairIsLeft()
}

func (s *session) stopIfNoPairIsLeft() {
	if !slices.ContainsFunc(s.pairs, func(p *pair) bool { return p.failure() == nil }) {
		s.stop(errPairsFailed)
	}
}
