package efa

import (
	"unsafe"

	"github.com/efa-go/verbs"
)

// WQLayout is where a work queue's ring lies (struct efadv_wq_attr), for a program
// that drives it from a GPU. The addresses are raw: they are valid until the QP closes, and a queue
// that is driven through them cannot be posted to through this package.
type WQLayout struct {
	Buffer, Doorbell   uintptr `format:"%#x"`
	EntrySize, Entries int
	// MaxBatch is the most entries that one doorbell may announce.
	MaxBatch int
	Caps     WQCaps
}

// CQLayout is where a CQ's ring lies (struct efadv_cq_attr). Doorbell is zero before
// rdma-core 60, and on a device that sends no notifications.
type CQLayout struct {
	Buffer, Doorbell   uintptr `format:"%#x"`
	EntrySize, Entries int
}

func (l WQLayout) String() string { return describe(l) }
func (l CQLayout) String() string { return describe(l) }

// QueryWQs returns the layouts of the send and receive queues (efadv_query_qp_wqs).
func (qp *QP) QueryWQs() (send, recv WQLayout, err error) {
	qp = orClosed(qp)
	both, err := query(&qp.res, "query work queues", func() ([2]WQLayout, error) {
		sq, rq, err := queryRings(qp.raw)
		return [2]WQLayout{wqLayout(sq), wqLayout(rq)}, err
	})
	return both[0], both[1], err
}

// QueryRing returns the layout of the CQ (efadv_query_cq).
func (cq *CQ) QueryRing() (CQLayout, error) {
	cq = orClosed(cq)
	return query(&cq.res, "query CQ", func() (CQLayout, error) {
		var a verbs.EFACQAttr
		err := verbs.EFAQueryCQ(cq.raw, &a, sizeOf(&a))
		return CQLayout{
			Buffer:    uintptr(unsafe.Pointer(a.Buffer)),
			Doorbell:  uintptr(unsafe.Pointer(a.Doorbell)),
			EntrySize: int(a.EntrySize),
			Entries:   int(a.NumEntries),
		}, err
	})
}

func queryRings(raw *verbs.QP) (send, recv *verbs.EFAWQAttr, err error) {
	send = new(verbs.EFAWQAttr)
	recv = new(verbs.EFAWQAttr)
	return send, recv, verbs.EFAQueryQPWQs(raw, send, recv, sizeOf(send))
}

func wqLayout(a *verbs.EFAWQAttr) WQLayout {
	return WQLayout{
		Buffer:    uintptr(unsafe.Pointer(a.Buffer)),
		Doorbell:  uintptr(unsafe.Pointer(a.Doorbell)),
		EntrySize: int(a.EntrySize),
		Entries:   int(a.NumEntries),
		MaxBatch:  int(a.MaxBatch),
		Caps:      a.Caps,
	}
}
