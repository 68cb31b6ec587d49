//go:build linux

package model

import (
	"hash/crc32"

	"github.com/efa-go/verbs/efasim/internal/ring"
	"github.com/efa-go/verbs/efasim/internal/spec"
)

const (
	sumSize    = 64 << 10 // a longer source is sampled at both ends
	maxChanged = 1024     // reports kept
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksumSource takes a checksum of the source of a request that has to wait.
func (r *request) checksumSource() {
	if !r.summed && r.status == ring.OK && r.Op != ring.OpRead && r.moved == 0 && len(r.SGEs()) > 0 {
		r.sum, r.summed = r.checksum()
	}
}

func (f *Fabric) checksumHeld() {
	for _, r := range f.held {
		r.checksumSource()
	}
}

// verifySource reports a source that has changed since checksumSource.
func (r *request) verifySource() {
	if !r.summed {
		return
	}
	r.summed = false
	q := r.qp
	if sum, ok := r.checksum(); ok && sum != r.sum && len(q.changed) < maxChanged {
		q.tracef(q.dev, "QP %d: request %d: its source changed in flight", q.num, r.ID)
		q.changed = append(q.changed, spec.ChangedSource{
			Device: q.dev.name, QPN: uint32(q.num), PID: q.pid, Addr: r.SGEs()[0].Addr, Length: r.Length(),
		})
	}
}

func (r *request) checksum() (sum uint32, ok bool) {
	sample := r.qp.buf[:min(r.Length(), sumSize)]
	if r.Length() <= sumSize {
		ok = r.readSource(sample, 0)
	} else {
		ok = r.readSource(sample[:sumSize/2], 0) && r.readSource(sample[sumSize/2:], r.Length()-sumSize/2)
	}
	return crc32.Checksum(sample, castagnoli), ok
}
