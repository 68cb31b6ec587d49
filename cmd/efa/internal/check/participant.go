package check

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/efa-go/verbs/cmd/efa/internal/perf"
)

// Meter measures one host's cards. Tests have a stand-in for it.
type Meter interface {
	// open finds the cards.
	open() offer
	// listen lets partners connect at ip.
	listen(ip netip.Addr, timeout time.Duration) (port uint16, err error)
	// measure does the tasks side by side, and has an outcome for each.
	measure(context.Context, assignment) []outcome
	close()
}

// join is Run for the ranks other than 0. It finds the cards first, as that may take longer
// than rank 0 lets a new connection be silent.
func join(ctx context.Context, c *Config) (Verdict, error) {
	own := c.Meter.open()
	conn, err := dialRendezvous(ctx, c.Rendezvous, c.Wait)
	if err != nil {
		return Verdict{}, fmt.Errorf("rank %d could not reach rank 0 within %v: %w; check --rendezvous, and that "+
			"the security group passes that TCP port, or raise --wait", c.Rank, c.Wait, err)
	}
	verdict, err := participate(ctx, c, own, conn)
	if err != nil {
		return verdict, fmt.Errorf("rank %d: rank 0 at %s %w", c.Rank, c.Rendezvous, err)
	}
	return verdict, nil
}

// dialRendezvous tries again after any failure: rank 0 may start last, and its name may
// not resolve until it has.
func dialRendezvous(ctx context.Context, address string, wait time.Duration) (net.Conn, error) {
	deadline := time.Now().Add(wait)
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		conn, err := (&net.Dialer{Deadline: deadline}).DialContext(ctx, "tcp", address)
		if err == nil || time.Until(deadline) < 2*pause {
			return conn, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// participate does what rank 0 asks, and closes conn. Its errors say what rank 0 did.
func participate(ctx context.Context, c *Config, own offer, conn net.Conn) (Verdict, error) {
	root := newConnection(conn)
	defer root.close()
	defer c.Meter.close()
	if ip := ipOf(conn.LocalAddr()); ip.IsValid() && own.Error == "" {
		port, err := c.Meter.listen(ip, c.Timeout)
		own.Port, own.Error = port, errorText(err)
	}
	root.send(message{Hello: &hello{Rank: c.Rank, Ranks: c.Ranks, Job: c.Job, Host: c.Host, offer: own}}, c.Timeout)

	for patience := c.Wait + c.Timeout; ; {
		m, err := root.receive(ctx, patience)
		switch {
		case ctx.Err() != nil:
			root.send(message{Interrupted: true}, time.Second)
			return Verdict{}, context.Cause(ctx)
		case errors.Is(err, errNonsense), m.Assignment != nil && !m.Assignment.fits(own):
			return Verdict{}, fmt.Errorf("%w; check --rendezvous", errNonsense)
		case err != nil:
			return Verdict{}, fmt.Errorf("%w before its verdict; see its output", err)
		case m.Refusal != "":
			return Verdict{}, errors.New("refused it: " + printable(m.Refusal, maxText))
		case m.Verdict != nil:
			return Verdict{m.Verdict.Passed, printable(m.Verdict.Summary, maxText)}, nil
		case m.Assignment != nil:
			if outcomes := measureInTime(ctx, c.Meter, *m.Assignment); ctx.Err() == nil {
				root.send(message{Outcomes: outcomes}, c.Timeout)
			}
		}
		patience = m.Patience
	}
}

var errUnfinished = errors.New("the round did not finish")

func measureInTime(ctx context.Context, meter Meter, a assignment) []outcome {
	limit := a.Traffic.roundLimit()
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("%w in %v; raise --timeout, or lower --message-size", errUnfinished, limit))
	defer cancel()
	return meter.measure(ctx, a)
}

// fits reports whether a names only cards of the offer, and traffic that can be run.
func (a *assignment) fits(own offer) bool {
	for _, t := range a.Tasks {
		if t.Card < 0 || t.Card >= len(own.Cards) || own.Cards[t.Card].Error != "" {
			return false
		}
	}
	t := a.Traffic
	return len(a.Tasks) <= maxCards && slices.Contains(perf.Ops, t.Op) &&
		t.Size > 0 && t.Depth > 0 && t.Duration > 0 && t.Timeout >= time.Millisecond
}
