package perf

import (
	"errors"
	"io"
	"slices"
	"syscall"

	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/queuepair"
)

// ErrBusy matches the error for a device that has no QP, CQ, PD or AH to spare.
var ErrBusy = errors.New("the device is busy")

type busyError struct{ error }

func (busyError) Is(target error) bool { return target == ErrBusy }
func (e busyError) Unwrap() error      { return e.error }

// MarkBusy makes the error of creating an object match ErrBusy, if that is its cause.
func MarkBusy(err error) error {
	if errors.Is(err, syscall.ENOMEM) {
		return busyError{err}
	}
	return err
}

// role is what an end does in a flow.
type role int

const (
	requester role = iota // posts the requests, and times them
	responder             // is their target
)

// echoRoom is the responder's send depth. It exceeds one since an echo's completion may
// come after the next message.
const echoRoom = 16

// endpoint is one end of a flow: a QP and its buffer, on a device opened for it alone.
type endpoint struct {
	cq   *efa.CQ
	qp   *efa.QP
	mr   *efa.MR
	mem  memory
	dest efa.Dest
	// remote is the peer's buffer, if this end may touch it.
	remote efa.Remote
	// receives is how many are kept posted.
	receives int
	// flushed is a GPU's buffer as flushCard reads it, once that has run.
	flushed *helpers.Region
	opened  []io.Closer
}

// Address is what the peer needs to know of an endpoint.
type Address struct {
	QP     helpers.EndpointInfo `json:"qp"`
	Buffer efa.Remote           `json:"buffer"`
}

// openEndpoint opens one on the device at that index of c.Devices.
func (c *Config) openEndpoint(index int, s Settings, r role) (*endpoint, error) {
	e, d := &endpoint{}, c.Devices[index]
	access := efa.AccessLocalWrite
	if r == responder || s.echoes() {
		access |= traits[s.Op].access
		e.receives = s.receiveDepth(d)
	}
	err := MarkBusy(e.createQP(d.Name, s, c.Direct))
	if length := s.slots() * int(s.largest()); err == nil && c.GPUs != nil {
		err = e.allocateOnGPU(c.GPUs[index], length, access)
	} else if err == nil {
		err = e.allocateOnHost(length, access)
	}
	if err != nil {
		return nil, errors.Join(err, e.close())
	}
	return e, nil
}

// receivesPerRequest is enough that a sender seldom finds no receive.
const receivesPerRequest = 4

// receiveDepth is how many receives are kept posted. In rounds there is one
// for each message of a step, so that no two share a slot.
func (s *Settings) receiveDepth(d inventory.Device) int {
	switch {
	case !traits[s.Op].arrives():
		return 0
	case s.inRounds():
		return s.Depth
	}
	return min(receivesPerRequest*s.Depth, d.Limits.RecvDepth)
}

func (e *endpoint) createQP(device string, s Settings, direct bool) error {
	c, err := efa.Open(device)
	if err != nil {
		return err
	}
	e.opened = append(e.opened, c)
	pd, err := c.AllocPD()
	if err != nil {
		return err
	}
	e.opened = append(e.opened, pd)
	cfg := efa.QPConfig{MaxSendWR: max(s.Depth, echoRoom), MaxRecvWR: e.receives, SendOps: traits[s.Op].flag}
	pair, err := queuepair.Open(pd, queuepair.Config{QP: cfg, Direct: direct})
	if err != nil {
		return err
	}
	e.qp = pair.QP
	e.cq = pair.CQ
	e.opened = append(e.opened, e.cq)
	return nil
}

func (e *endpoint) address() (*Address, error) {
	info, err := helpers.LocalEndpointInfo(e.qp)
	return &Address{QP: info, Buffer: e.mr.Remote()}, err
}

func (e *endpoint) connect(to *Address) (err error) {
	if to == nil {
		return errors.New("the peer sent no address")
	}
	if e.remote, err = to.Buffer.Slice(0, e.mr.Len()); err != nil {
		return errors.New("the peer's buffer is too small for the settings that it agreed to")
	}
	peer, err := to.QP.Peer(e.qp.PD())
	if err != nil {
		return MarkBusy(err)
	}
	e.dest = peer.Dest
	e.opened = append(e.opened, peer)
	return nil
}

// close takes the QP first, so that the device is done with the buffer before it goes.
func (e *endpoint) close() (err error) {
	if e == nil {
		return nil
	}
	if e.qp != nil {
		err = e.qp.Close()
	}
	for _, object := range slices.Backward(e.opened) {
		err = errors.Join(err, object.Close())
	}
	return err
}
