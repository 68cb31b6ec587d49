package helpers

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/efa-go/verbs/efa"
)

// maxLanes bounds a Transport's share of a device's 256 QPs, which all processes draw on.
const maxLanes = 8

// port is one device of a Transport. Peers address its listener, whose QP number never
// changes. Requests leave through lanes, which may be closed at any time.
type port struct {
	dev         *efa.Context
	pd          *efa.PD
	listener    listener
	depth       int
	maxRDMASize int

	turns   chan struct{} // holds a token for each lane in use
	waiting atomic.Int32  // for a turn

	mu   sync.Mutex
	idle []*lane
	busy int
}

func newPort(dev *efa.Context, depth int) *port {
	return &port{dev: dev, depth: depth, turns: make(chan struct{}, maxLanes)}
}

func (p *port) open(deliver func(notice)) error {
	attr, err := p.dev.QueryEFADevice()
	if err != nil {
		return err
	}
	if p.depth < 0 || p.depth > attr.MaxSQWR {
		return invalid("size the queues", "QueueDepth is %d; use 1 to %d, the device's limit", p.depth, attr.MaxSQWR)
	}
	p.maxRDMASize = attr.MaxRDMASize
	if p.pd, err = p.dev.AllocPD(); err != nil {
		return err
	}
	if err := p.listener.open(p.pd, deliver); err != nil {
		return err
	}
	first, err := newLane(p.pd, p.depth)
	if err == nil {
		p.idle = append(p.idle, first)
	}
	return err
}

// Close frees what open made, or the part of it that it got to. No lane is in use.
func (p *port) Close() error {
	return errors.Join(closeAll(p.idle), p.listener.Close(), p.pd.Close(), p.dev.Close())
}

// acquire waits for a lane, which is the caller's alone until release.
func (p *port) acquire(ctx context.Context) (*lane, error) {
	for {
		if err := p.takeTurn(ctx); err != nil {
			return nil, err
		}
		ln, othersBusy, err := p.findLane()
		if err == nil {
			return ln, nil
		}
		// With the device out of QPs, keep the turn for now: the next one to come free
		// brings a lane with it.
		defer func() { <-p.turns }()
		if !othersBusy || !errors.Is(err, syscall.ENOMEM) {
			return nil, err
		}
	}
}

func (p *port) takeTurn(ctx context.Context) error {
	select {
	case p.turns <- struct{}{}:
		return nil
	default:
	}
	p.waiting.Add(1)
	defer p.waiting.Add(-1)
	select {
	case p.turns <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *port) findLane() (ln *lane, othersBusy bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		ln, p.idle = p.idle[last], p.idle[:last]
	} else if ln, err = newLane(p.pd, p.depth); err != nil {
		return nil, p.busy > 0, err
	}
	p.busy++
	return ln, false, nil
}

// release ends a turn. A lane that is not clean is closed, which is the only way to
// take back the requests that it has in flight.
func (p *port) release(ln *lane, clean bool) (err error) {
	if !clean {
		err = ln.Close()
	}
	p.mu.Lock()
	if clean {
		p.idle = append(p.idle, ln)
	}
	p.busy--
	p.mu.Unlock()
	<-p.turns
	return err
}

// has reports whether the device and the loaded rdma-core can start op.
func (p *port) has(op efa.Op) bool {
	ops := p.listener.qp.SendOps()
	return op == efa.OpSend || op == efa.OpRead && ops&efa.SendOpRDMARead != 0 || op == efa.OpWrite && ops&efa.SendOpRDMAWrite != 0
}

// lacks words the refusal of an op that the port does not have.
func (p *port) lacks(name string, op efa.Op) error {
	can := "only send; use messages, through package efa"
	if p.has(efa.OpRead) {
		can = "send and RDMA read; have the other side Read"
	}
	// Package efa knows whether the device or the library is at fault, and says so in place of posting.
	err := p.listener.qp.PostSend(efa.SendWR{Op: op})
	if refusal, ok := errors.AsType[*efa.Error](err); ok {
		err = &efa.Error{Op: name, Errno: refusal.Errno, Cause: fmt.Sprintf("%s; here %s can %s", refusal.Cause, p.dev.Name(), can)}
	}
	return err
}
