package doctor

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/efa-go/verbs/cmd/efa/internal/perf"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/queuepair"
)

const (
	// Every write covers the whole target, in several packets. The target is small, so that
	// refilling it is quick and hides few late writes.
	streamWriteSize = 64 << 10
	streamDepth     = 16

	written  = 0xAA
	refilled = 0x55

	// stragglerTime is the wait for bytes that arrive after their write has completed.
	stragglerTime = 5 * time.Millisecond
)

var errNoAnswer = errors.New("no answer")

// writeStream writes from one QP of a device to another, the target.
type writeStream struct {
	stall time.Duration
	// fence is fenceAndRefill. Tests put a faulty one in its place.
	fence func(*writeStream) error

	opened         []io.Closer
	pd             *efa.PD
	cq             *efa.CQ
	source, memory *efa.MR
	writer, target *efa.QP
	dest           efa.Dest
	inFlight       int
}

// open leaves what it has made to close, also after an error.
func (s *writeStream) open(device string) error {
	dev, err := efa.Open(device)
	if err != nil {
		return err
	}
	s.opened = append(s.opened, dev)
	gid, err := dev.QueryGID(1, 0)
	if err != nil {
		return err
	}
	if s.pd, err = dev.AllocPD(); err != nil {
		return perf.MarkBusy(err)
	}
	s.opened = append(s.opened, s.pd)
	if s.cq, err = dev.CreateCQ(efa.CQConfig{}); err != nil {
		return perf.MarkBusy(err)
	}
	s.opened = append(s.opened, s.cq)
	if s.dest.AH, err = s.pd.CreateAH(gid); err != nil {
		return perf.MarkBusy(err)
	}
	s.opened = append(s.opened, s.dest.AH)
	if s.source, err = s.pd.RegMR(bytes.Repeat([]byte{written}, streamWriteSize), 0); err != nil {
		return err
	}
	s.opened = append(s.opened, s.source)
	if s.memory, err = s.pd.RegMR(make([]byte, streamWriteSize), efa.AccessLocalWrite|efa.AccessRemoteWrite); err != nil {
		return err
	}
	s.opened = append(s.opened, s.memory)
	s.writer, err = s.newQP()
	return err
}

func (s *writeStream) newQP() (*efa.QP, error) {
	qp, err := queuepair.OpenOn(s.pd, s.cq, efa.QPConfig{MaxSendWR: streamDepth}, efa.PrepareConfig{})
	if err != nil {
		return nil, perf.MarkBusy(err)
	}
	s.opened = append(s.opened, qp)
	return qp, nil
}

// newTarget closes the last target first, so that the stream needs only two QPs.
func (s *writeStream) newTarget() (err error) {
	if s.target != nil {
		if err := s.target.Close(); err != nil {
			return err
		}
	}
	if s.target, err = s.newQP(); err != nil {
		return err
	}
	attr, err := s.target.Query()
	s.dest.QPN = s.target.Num()
	s.dest.QKey = attr.QKey
	return err
}

func (s *writeStream) close() (err error) {
	for _, object := range slices.Backward(s.opened) {
		err = errors.Join(err, object.Close())
	}
	return err
}

// fenceInMidStream keeps the writer's queue full from before the fence until after it, and then
// waits for all the writes.
func (s *writeStream) fenceInMidStream(ctx context.Context) error {
	for range streamDepth {
		wc, err := s.flow(ctx)
		if err != nil {
			return err
		}
		if err := wc.Err(); err != nil {
			return err
		}
	}
	fenced := make(chan error, 1)
	go func() { fenced <- s.fence(s) }()
	for len(fenced) == 0 {
		if _, err := s.flow(ctx); err != nil {
			return err
		}
	}
	for s.inFlight > 0 {
		if _, err := s.next(ctx); err != nil {
			return err
		}
	}
	return <-fenced
}

// fenceAndRefill does what a link does, and then what the link's user may do.
func (s *writeStream) fenceAndRefill() error {
	err := s.target.Modify(efa.QPAttr{State: efa.QPStateErr}, efa.QPAttrState)
	s.refill()
	return err
}

func (s *writeStream) refill() { copy(s.memory.Bytes(), refillPattern) }

var refillPattern = bytes.Repeat([]byte{refilled}, streamWriteSize)

// changedBytes counts the bytes that the card has written since refill.
func (s *writeStream) changedBytes() int {
	time.Sleep(stragglerTime)
	return streamWriteSize - bytes.Count(s.memory.Bytes(), []byte{refilled})
}

// flow fills the writer's queue, and returns the next completion.
func (s *writeStream) flow(ctx context.Context) (efa.WC, error) {
	for s.inFlight < streamDepth {
		if err := s.post(s.dest); err != nil {
			return efa.WC{}, err
		}
	}
	return s.next(ctx)
}

// writeOnce is for a stream with nothing in flight.
func (s *writeStream) writeOnce(ctx context.Context, to efa.Dest) (efa.WC, error) {
	if err := s.post(to); err != nil {
		return efa.WC{}, err
	}
	return s.next(ctx)
}

func (s *writeStream) post(to efa.Dest) error {
	s.inFlight++
	return s.writer.PostSend(efa.Write(0, to, s.memory.Remote(), s.source.All()))
}

func (s *writeStream) next(ctx context.Context) (efa.WC, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, s.stall, errNoAnswer)
	defer cancel()
	var wcs [1]efa.WC
	_, err := s.cq.Wait(ctx, wcs[:])
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	s.inFlight--
	return wcs[0], err
}
