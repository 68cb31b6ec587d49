//go:build linux

package model

import (
	"errors"
	"time"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim/internal/abi"
	"github.com/efa-go/verbs/efasim/internal/ring"
)

const (
	pieceSize = 256 << 10 // of an RDMA transfer, moved at once; no message is longer
	grhSize   = 40        // the room before a UD payload
)

type progress uint8

const (
	finished   progress = iota
	unfinished          // has more pieces to move
	waiting             // needs a receive
)

// advance takes a request one step. It checks everything each time, since
// regions, handles and QPs may go between steps.
func (r *request) advance() progress {
	if status := r.checkLocal(); status != ring.OK {
		return r.finish(status)
	}
	if r.qp.ud {
		return r.sendDatagram()
	}
	target, status := r.reach()
	switch {
	case status != ring.OK:
		return r.finish(status)
	case r.Op != ring.OpSend:
		return r.transfer(target)
	case !target.hasReceive():
		return r.noReceive()
	}
	payload, ok := r.gather()
	if !ok {
		return r.finish(ring.BadLKey)
	}
	return r.finish(target.receive(r, payload, 0))
}

func (r *request) localAccess() verbs.AccessFlags {
	return when(r.Op == ring.OpRead, verbs.AccessLocalWrite)
}

func (r *request) checkLocal() ring.Status {
	switch {
	case r.status != ring.OK:
		return r.status
	case r.path.handles == 0:
		return ring.Flushed
	}
	for _, sge := range r.SGEs() {
		if _, ok := r.qp.pd.resolve(sge, r.localAccess()); !ok {
			return ring.BadLKey
		}
	}
	return ring.OK
}

// reach finds the QP that the request is for.
func (r *request) reach() (*qp, ring.Status) {
	if !r.qp.dev.reaches(r.path.to) {
		if r.path.answered {
			return nil, ring.Unresponsive
		}
		return nil, ring.Unreachable
	}
	r.path.answered = r.path.answered || !r.qp.ud
	target := r.path.to.qp(r.DestQP)
	if target == nil || !target.accepts() || target.ud != r.qp.ud || !target.admits(r.Op, r.QKey) {
		return nil, ring.NoSuchQP
	}
	return target, ring.OK
}

// admits reports whether a request with that qkey may reach the QP.
func (q *qp) admits(op ring.Op, qkey uint32) bool {
	return qkey == q.qkey || op != ring.OpSend && q.cfg.RDMAIgnoresQKey
}

// sendDatagram succeeds whatever becomes of the packet.
func (r *request) sendDatagram() progress {
	payload, ok := r.gather()
	if !ok {
		return r.finish(ring.BadLKey)
	}
	d := r.qp.dev
	if target, status := r.reach(); d.dropUD == 0 && status == ring.OK && target.hasReceive() {
		target.receive(r, payload, grhSize)
	} else {
		if d.dropUD > 0 || d.reaches(r.path.to) {
			r.path.to.stats.add(rxDrops, 1)
		}
		d.dropUD = max(0, d.dropUD-1)
		r.qp.tracef(d, "QP %d: request %d: packet dropped", r.qp.num, r.ID)
	}
	return r.finish(ring.OK)
}

// noReceive decides whether a request that found no receive fails or waits.
func (r *request) noReceive() progress {
	q := r.qp
	if q.rnrRetry == 0 {
		return r.finish(ring.NoReceive)
	}
	if q.rnrRetry != rnrForever && r.rnrDeadline == 0 {
		r.rnrDeadline = q.now + time.Duration(q.rnrRetry)*rnrInterval
	}
	return waiting
}

func (r *request) needsReceive(target *qp) bool {
	return r.Op == ring.OpSend || r.HasImm && !target.unsolicited
}

// gather reads a message, which lasts until the fabric's buffer is next used.
func (r *request) gather() ([]byte, bool) {
	if r.IsInline {
		return r.Inline(), true
	}
	r.verifySource()
	payload := r.qp.buf[:r.Length()]
	return payload, r.readSource(payload, 0)
}

// readSource fills p from the request's local memory, from offset on.
func (r *request) readSource(p []byte, offset uint64) bool {
	return r.qp.pd.walk(r.SGEs(), 0, p, offset, window.read) == nil
}

var errProtection = errors.New("outside any region")

// walk applies move to each part of data and the registered memory that it
// corresponds to, starting offset bytes into a list of SGEs.
func (p *pd) walk(sges []ring.SGE, access verbs.AccessFlags, data []byte, offset uint64, move func(window, []byte, uint64) error) error {
	for _, sge := range sges {
		w, ok := p.resolve(sge, access)
		if !ok {
			return errProtection
		}
		skip := min(offset, uint64(sge.Length))
		n := min(uint64(len(data)), uint64(sge.Length)-skip)
		if n > 0 {
			if err := move(w, data[:n], skip); err != nil {
				return err
			}
		}
		data, offset = data[n:], offset-skip
	}
	return nil
}

// transfer moves one piece of an RDMA read or write.
func (r *request) transfer(target *qp) progress {
	access, count := verbs.AccessRemoteWrite, abi.CountRemoteWrite
	if r.Op == ring.OpRead {
		access, count = verbs.AccessRemoteRead, abi.CountRemoteRead
	}
	remote, ok := target.pd.resolve(r.Remote, access)
	switch {
	case target.pd.paths[r.qp.dev.index] == nil:
		return r.finish(ring.UnknownPeer)
	case r.HasImm && r.qp.unsolicited != target.unsolicited:
		return r.finish(ring.FeatureMismatch)
	case !ok:
		return r.finish(ring.BadRKey)
	case r.needsReceive(target) && !target.hasReceive():
		return r.noReceive()
	}
	if status := r.movePiece(remote); status != ring.OK {
		return r.finish(status)
	}
	if r.moved < r.Length() {
		return unfinished
	}
	target.counters[count].count(false)
	if r.HasImm {
		return r.finish(target.announceWrite(r))
	}
	return r.finish(ring.OK)
}

// movePiece copies the next piece. When shuffling, half of all transfers go from
// the last piece to the first.
func (r *request) movePiece(remote window) ring.Status {
	r.verifySource()
	offset := r.moved
	piece := r.qp.buf[:min(r.Length()-r.moved, pieceSize)]
	r.moved += uint64(len(piece))
	if !r.qp.cfg.InOrder && r.random>>32&1 != 0 {
		offset = r.Length() - r.moved
	}
	switch {
	case len(piece) == 0:
		return ring.OK
	case r.IsInline:
		return remoteStatus(remote.write(r.Inline(), 0), ring.BadRKey)
	case r.Op == ring.OpRead:
		if err := remote.read(piece, offset); err != nil {
			return remoteStatus(err, ring.BadRKey)
		}
		return when(r.qp.pd.walk(r.SGEs(), verbs.AccessLocalWrite, piece, offset, window.writeThrough) != nil, ring.BadLKey)
	case !r.readSource(piece, offset):
		return ring.BadLKey
	}
	return remoteStatus(remote.write(piece, offset), ring.BadRKey)
}

// remoteStatus is the initiator's status after an access to the target's memory.
func remoteStatus(err error, fault ring.Status) ring.Status {
	if errors.Is(err, ErrGone) {
		return ring.NoSuchQP
	}
	return when(err != nil, fault)
}
