package helpers

import (
	"context"
	"fmt"
	"sync"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/engine"
)

// Link joins a Transport to one peer's. Either side may start transfers on it, any
// number at once. [Transport.Connect], [Transport.Join] and [Transport.Offer] make them.
type Link struct {
	_         [0]sync.Mutex // so that go vet flags a copy
	transport *transport
	state     *engine.Link
}

func (l *Link) isZero() bool { return l == nil || l.state == nil }

func (l *Link) check(ctx context.Context, op string) error {
	switch {
	case l.isZero() || l.state.Closed():
		return closed(op, "Link")
	case ctx == nil:
		return nilContext(op)
	}
	return nil
}

// Tag is the number that identifies a notice to [Link.Wait]. Programs choose their own.
// Zero stands for no notice.
type Tag uint64

func (l *Link) checkTag(ctx context.Context, op string, tag Tag) error {
	if tag == 0 {
		return invalid(op, "tag 0 stands for no notice; choose another")
	}
	return l.check(ctx, op)
}

// Notify wakes one Wait for tag at the peer, or one Next, now or later. It returns nil
// once the peer's device has the notice, which then counts exactly once, however many
// paths it had to try, unless the peer closes its Link. After an error it counts once or
// not at all.
//
// While the peer holds 65,536 different tags that nobody has waited for, Notify sends
// nothing, and its error matches syscall.ENOBUFS.
//
// A notice shows the peer that the transfers which were done before it was sent have
// arrived, or will write nothing more if they failed. It says nothing of any others.
func (l *Link) Notify(ctx context.Context, tag Tag) error {
	if err := l.checkTag(ctx, "notify", tag); err != nil {
		return err
	}
	t := l.state.Start(ctx, &engine.Spec{Tag: uint64(tag), Blocking: true}, nil)
	<-t.Done()
	_, err := t.Result()
	return err
}

// Wait returns once the peer has sent tag, by Notify or with a transfer, and uses that
// notice up. Notices that arrive before the call are kept, even if their sender dies.
//
// What the notice announces is then in memory, and in a GPU's memory is visible to CUDA.
//
// It fails with [ErrPeerClosed] if the peer has closed its Link, and with [ErrPeerGone] if the
// peer's process is gone or frozen, or no path reaches it, which it checks twice a second.
// A failed Wait uses up no notice.
func (l *Link) Wait(ctx context.Context, tag Tag) error {
	if err := l.checkTag(ctx, "wait for notice", tag); err != nil {
		return err
	}
	if _, err := l.state.Wait(ctx, uint64(tag)); err != nil {
		return fmt.Errorf("wait for tag %d: %w", tag, err)
	}
	return nil
}

// Next is Wait for any tag, and returns it. Notices that were kept come in the order of
// their tags' first arrival, and before [ErrPeerGone]. Next competes with Wait, so use
// one or the other on a Link.
func (l *Link) Next(ctx context.Context) (Tag, error) {
	const op = "wait for the next notice"
	if err := l.check(ctx, op); err != nil {
		return 0, err
	}
	tag, err := l.state.Wait(ctx, 0)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", op, err)
	}
	return Tag(tag), nil
}

// Done returns a channel that is closed, for good, when l is closed at either end, or the
// peer is gone. Calls go on trying to reach such a peer. A Link probes it only while a call
// is blocked on it, or once Done has been called.
func (l *Link) Done() <-chan struct{} {
	if l.isZero() {
		return alreadyDone
	}
	return l.state.Done()
}

// Err is nil until Done is closed, and then matches [efa.ErrClosed] or [ErrPeerGone].
func (l *Link) Err() error {
	if l.isZero() {
		return closed("watch link", "Link")
	}
	return l.state.Err()
}

// PathStatus describes one pair of devices of a Link.
type PathStatus struct {
	// Device is the local device's name, and Peer the address of the peer's.
	Device string
	Peer   efa.GID
	// Bytes is how much this side's transfers have moved over the path.
	Bytes int64
	// Err is the path's latest failure, if it has had one.
	Err error
	// Down means that it has answered no probe since that failure.
	Down bool
}

// Paths describes the pairs of devices, as many as the side with more devices has. It
// is how to learn of a failure that the other paths made up for. The pairs that a Link
// tries when all of these are down are not among them.
func (l *Link) Paths() []PathStatus {
	if l.isZero() {
		return nil
	}
	var all []PathStatus
	l.state.VisitPaths(func(device string, peer efa.GID, bytes int64, latest error, down bool) {
		all = append(all, PathStatus{Device: device, Peer: peer, Bytes: bytes, Err: latest, Down: down})
	})
	return all
}

// Close ends the calls that use l, with [efa.ErrClosed], closes its leases and tells the peer.
// Once it has returned nil, nothing that the peer had started lands. That takes a round trip,
// or about a second if the peer does not answer. Closing the Transport closes its Links too.
func (l *Link) Close() error {
	if l.isZero() {
		return nil
	}
	if err := l.state.Close(); err != nil {
		return fmt.Errorf("close link: %w", err)
	}
	return nil
}
