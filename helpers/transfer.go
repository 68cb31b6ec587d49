package helpers

import (
	"context"
	"errors"
	"math"
	"sync"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/engine"
	"github.com/efa-go/verbs/helpers/internal/wire"
)

// Segment is Len bytes, at one offset in a [Region] and another in a [RemoteRegion].
type Segment = efa.Segment

// TransferConfig holds the options of one transfer.
type TransferConfig struct {
	// Offset is where the range starts in the local Region. It is added to the Local of
	// each Segment.
	Offset int
	// Tag, if not zero, goes to the peer's [Link.Wait] once the last byte has landed,
	// as by [Link.Notify].
	Tag Tag
	// Progress, if set, is told how many bytes have landed, as that number grows. It runs
	// inside Write, Read or one [Transfer.Wait] at a time, while the transfer goes on, so
	// a slow one is only called less often. A panic in it cancels the transfer.
	Progress func(done, total int)
}

// Write fills the whole of dst, the peer's memory, from src, and returns nil when every
// byte is there. Use [RemoteRegion.Slice] and cfg.Offset for a part of either.
//
// Chunks go over all paths, in any order, and those of a path that fails go to the
// others. If all fail, ctx ends or l is closed, the error is a [*TransferError]. Whatever
// Write returns, the devices no longer touch src. After a success nothing more lands in dst.
// After a failure nothing does once a later write or notice of l has arrived, or the peer has
// closed its Lease.
//
// A range outside either region, or a region without the access, is refused before
// anything is posted. If no device can write, the error matches errors.ErrUnsupported.
func (l *Link) Write(ctx context.Context, dst RemoteRegion, src *Region, cfg TransferConfig) error {
	return l.move(ctx, &writing, src, &dst.record, cfg)
}

// Read is like Write, and copies the whole of src, the peer's memory, into dst. Whatever
// it returns, nothing lands in dst afterwards, and what has landed in a GPU's memory is
// visible to CUDA.
func (l *Link) Read(ctx context.Context, dst *Region, src RemoteRegion, cfg TransferConfig) error {
	return l.move(ctx, &reading, dst, &src.record, cfg)
}

// move starts a transfer of one segment, and waits for it. The last call of Progress
// returns before the tag is sent.
func (l *Link) move(ctx context.Context, d *direction, local *Region, remote *wire.Region, cfg TransferConfig) error {
	var tag Tag
	if cfg.Progress != nil {
		tag = cfg.Tag
		cfg.Tag = 0
	}
	t, err := l.start(ctx, d, local, remote, []Segment{{Len: remote.Len}}, cfg, true)
	if err != nil {
		return err
	}
	if err := t.Wait(); err != nil || tag == 0 {
		return err
	}
	return t.failure(l.Notify(ctx, tag))
}

// StartWrite starts to write segments of src to dst, as [Link.Write] does one range. It
// checks every segment, copies the list and returns; with an error, nothing was posted.
// No segments move no bytes, and still send the tag. Segments that follow each other in the list
// and in both regions travel as one.
//
// It never blocks, and sets no limit on the transfers under way: the caller bounds them.
// The end of ctx cancels the transfer, which is then done in about a second at most. One that
// the caller drops runs to its end.
func (l *Link) StartWrite(ctx context.Context, dst RemoteRegion, src *Region, segments []Segment, cfg TransferConfig) (*Transfer, error) {
	return l.start(ctx, &writing, src, &dst.record, segments, cfg, false)
}

// StartRead is like StartWrite, and copies segments of src, the peer's memory, into dst.
func (l *Link) StartRead(ctx context.Context, dst *Region, src RemoteRegion, segments []Segment, cfg TransferConfig) (*Transfer, error) {
	return l.start(ctx, &reading, dst, &src.record, segments, cfg, false)
}

// direction is all that differs between a write and a read.
type direction struct {
	name        string
	op          efa.Op
	local       efa.AccessFlags
	remote      wire.Access
	remoteFlags string // the flags that give that access, for error messages
}

var (
	writing = direction{name: "write", op: efa.OpWrite, remote: wire.MayWrite, remoteFlags: "AccessRemoteWrite and AccessLocalWrite"}
	reading = direction{name: "read", op: efa.OpRead, local: efa.AccessLocalWrite, remote: wire.MayRead, remoteFlags: "AccessRemoteRead"}
)

func (l *Link) start(ctx context.Context, d *direction, local *Region, remote *wire.Region, segments []Segment, cfg TransferConfig, blocking bool) (*Transfer, error) {
	if err := l.check(ctx, d.name); err != nil {
		return nil, err
	}
	if err := l.checkRegions(d, local, remote); err != nil {
		return nil, err
	}
	if cfg.Offset < 0 || cfg.Offset > local.Len() {
		return nil, invalid(d.name, "bytes from Offset %d on do not fit the local Region's %d", cfg.Offset, local.Len())
	}
	list, bad := l.transport.engine.Gather(segments, cfg.Offset, local.Len(), remote.Len)
	if list == nil {
		return nil, segmentError(d.name, bad, segments[bad], cfg.Offset, local.Len(), remote.Len)
	}
	spec := engine.Spec{Op: d.op, Local: local.state.memory, Remote: *remote, Tag: uint64(cfg.Tag), Blocking: blocking && list.Chunks() <= 1}
	t := &Transfer{direction: d}
	if cfg.Progress != nil {
		t.progress = &progress{report: cfg.Progress, moved: make(chan struct{}, 1), reporter: make(chan struct{}, 1)}
		spec.Moved = t.progress.moved
	}
	t.state = l.state.Start(ctx, &spec, list)
	return t, nil
}

func (l *Link) checkRegions(d *direction, local *Region, remote *wire.Region) error {
	if err := l.transport.engine.CheckOp(d.name, d.op); err != nil {
		return err
	}
	switch peer := l.state.Peer(); {
	case local.isClosed():
		return closed(d.name, "Region")
	case local.state.transport != l.transport:
		return invalid(d.name, "the Region belongs to another Transport; register the memory with the Link's")
	case remote.Devices == 0:
		return invalid(d.name, "the RemoteRegion is empty; get one from Lease.Remote or Region.Remote at the peer, while that is open")
	case remote.Owner != peer.Transport || remote.Devices != len(peer.Cards):
		return invalid(d.name, "the RemoteRegion is not from this Link's peer; use the Link to the Transport that registered it")
	case remote.Lease != 0 && remote.Link != l.state.Outbound():
		return invalid(d.name, "the RemoteRegion is from a Lease of another Link; use that Link, or have the peer take a Lease on this one")
	case remote.Access&d.remote == 0:
		return invalid(d.name, "the peer's Region does not allow it; register it there with %s", d.remoteFlags)
	case local.first().Access()&d.local != d.local:
		return invalid(d.name, "the local Region cannot be written to; register it with AccessLocalWrite")
	}
	return nil
}

// segmentError says why segment i was refused.
func segmentError(op string, i int, s Segment, offset, localLen, remoteLen int) error {
	switch {
	case s.Local|s.Remote|s.Len < 0:
		return invalid(op, "segment %d is %+v; none of these may be negative", i, s)
	case s.Len > localLen-offset-s.Local:
		return invalid(op, "the %d bytes of segment %d, at %d plus an Offset of %d, do not fit the local Region's %d; "+
			"take fewer, as with RemoteRegion.Slice", s.Len, i, s.Local, offset, localLen)
	case s.Len > remoteLen-s.Remote:
		return invalid(op, "the %d bytes of segment %d, at %d, do not fit the RemoteRegion's %d", s.Len, i, s.Remote, remoteLen)
	}
	return invalid(op, "the segments have more than %d bytes in all; split them among several transfers", math.MaxInt)
}

// Transfer is a write or a read that [Link.StartWrite] or [Link.StartRead] has started.
type Transfer struct {
	_         [0]sync.Mutex // so that go vet flags a copy
	state     *engine.Transfer
	direction *direction
	progress  *progress
}

type progress struct {
	report   func(done, total int)
	moved    chan struct{} // gets a value when more bytes have arrived
	reporter chan struct{} // holds a value while one Wait reports
	reported int
}

func (t *Transfer) isZero() bool { return t == nil || t.state == nil }

// Done returns a channel that is closed when the result is final, the tag's included, and
// no device touches the local buffer for t.
func (t *Transfer) Done() <-chan struct{} {
	if t.isZero() {
		return alreadyDone
	}
	return t.state.Done()
}

// Wait returns the result once t is done: nil, or a [*TransferError]. It may be repeated.
func (t *Transfer) Wait() error {
	if t.isZero() {
		return closed("wait for transfer", "Transfer")
	}
	if t.progress != nil {
		t.progress.reportUntilDone(t.state)
	}
	<-t.state.Done()
	_, err := t.state.Result()
	return t.failure(err)
}

// failure wraps err in a TransferError, unless it is nil. t must be done.
func (t *Transfer) failure(err error) error {
	if err == nil {
		return nil
	}
	failure := &TransferError{Op: t.direction.name, Len: t.state.Len(), Err: err}
	for offset, length := range t.state.ArrivedRanges {
		failure.Arrived = append(failure.Arrived, Range{offset, length})
	}
	return failure
}

var errProgressPanicked = errors.New("TransferConfig.Progress panicked")

// reportUntilDone calls report as bytes arrive. It returns at once if another Wait is doing so.
func (p *progress) reportUntilDone(t *engine.Transfer) {
	select {
	case p.reporter <- struct{}{}:
	default:
		return
	}
	defer func() {
		t.Cancel(errProgressPanicked) // unless report panicked, t is done and this has no effect
		<-t.Done()
		<-p.reporter
	}()
	for done := false; !done; {
		select {
		case <-p.moved:
		case <-t.Done():
			done = true
		}
		if arrived := t.Arrived(); arrived > p.reported {
			p.reported = arrived
			p.report(arrived, t.Len())
		}
	}
}

// Stop posts no more of t and sends no tag, but lets what is in flight finish, which on
// a silent peer takes TransportConfig.Timeout. It does not block. Wait then matches
// [ErrStopped], unless t was done or its tag had already left.
func (t *Transfer) Stop() {
	if !t.isZero() {
		t.state.Stop()
	}
}

// Settled is false until t is done, and then fixed. True means that none of its bytes can land
// later, which holds after every success and every read. A write that failed may be unsettled
// until the Link's next write or notice arrives, which waits for that by itself.
func (t *Transfer) Settled() bool {
	if t.isZero() {
		return false
	}
	select {
	case <-t.state.Done():
		settled, _ := t.state.Result()
		return settled
	default:
		return false
	}
}

// alreadyDone is what Done returns for a nil or zero handle.
var alreadyDone = func() <-chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}()
