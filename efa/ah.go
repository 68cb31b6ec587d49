package efa

import (
	"cmp"
	"sync/atomic"
	"unsafe"

	"github.com/efa-go/verbs"
)

// AH is an address handle (struct ibv_ah): this device's record of a peer device.
// A request names its destination by one, and the target of an RDMA read or write
// must hold one for the initiator too.
type AH struct {
	// A post reads these three under its QP's lock. openIn is the PD until Close.
	openIn  atomic.Pointer[PD]
	address uintptr
	num     uint16

	res    resource
	shared *sharedAH
	pd     *PD
	gid    GID
}

// sharedAH is the one raw handle behind all of a PD's AHs for a GID, since newer devices
// refuse a second. Context.addressing guards users.
type sharedAH struct {
	raw   *verbs.AH
	num   uint16
	users int
}

// AHAttr is all that verbs lets one say of a path (struct ibv_ah_attr). EFA looks
// only at DGID.
type AHAttr struct {
	DGID      GID
	SGIDIndex int
	// Port and HopLimit default to 1.
	Port         int
	HopLimit     uint8
	TrafficClass uint8
	FlowLabel    uint32
	// NotGlobal stands for a clear is_global, which is an error on EFA.
	NotGlobal bool
}

func (a AHAttr) String() string { return describe(a) }

// CreateAH makes an address handle for the device at dgid (ibv_create_ah).
func (pd *PD) CreateAH(dgid GID) (*AH, error) { return pd.CreateAHAttr(AHAttr{DGID: dgid}) }

// CreateAHAttr is CreateAH with every attribute.
func (pd *PD) CreateAHAttr(attr AHAttr) (*AH, error) {
	ah := &AH{pd: orClosed(pd), gid: attr.DGID}
	if err := ah.res.create(opCreateAH, "AH", []*resource{&ah.pd.res}, func() error { return ah.open(attr) }); err != nil {
		return nil, err
	}
	return ah, nil
}

func (ah *AH) open(attr AHAttr) error {
	c := ah.pd.ctx
	attr.Port = cmp.Or(attr.Port, onlyPort)
	err := cmp.Or(c.requireAll(opCreateAH), within(opCreateAH,
		bound{"Port", attr.Port, 1, c.attr.PhysPortCount}, bound{"SGIDIndex", attr.SGIDIndex, 0, c.gids - 1}))
	if err != nil {
		return err
	}
	if attr.NotGlobal {
		return invalid(opCreateAH, "the kernel gives the device the GID of a global path only; leave NotGlobal unset")
	}

	c.addressing.Lock()
	defer c.addressing.Unlock()
	shared := ah.pd.ahs[ah.gid]
	if shared == nil {
		shared, err = createRawAH(ah.pd, &attr)
		if err != nil {
			return err
		}
		ah.pd.ahs[ah.gid] = shared
	}
	shared.users++
	ah.shared = shared
	ah.address = uintptr(unsafe.Pointer(shared.raw))
	ah.num = shared.num
	ah.openIn.Store(ah.pd)
	return nil
}

func createRawAH(pd *PD, attr *AHAttr) (*sharedAH, error) {
	path := verbs.AHAttr{PortNum: uint8(attr.Port), IsGlobal: 1, GRH: verbs.GlobalRoute{
		FlowLabel:    attr.FlowLabel,
		SGIDIndex:    uint8(attr.SGIDIndex),
		HopLimit:     cmp.Or(attr.HopLimit, 1),
		TrafficClass: attr.TrafficClass,
	}}
	*path.GRH.DGID.Raw() = attr.DGID
	raw, err := verbs.CreateAH(pd.raw, &path)
	if err != nil {
		return nil, atLimit(opCreateAH, err, pd.ctx.attr.MaxAH, "AH")
	}
	var got verbs.EFAAHAttr
	if err := verbs.EFAQueryAH(raw, &got, sizeOf(&got)); err != nil {
		_ = verbs.DestroyAH(raw) // the first error says more
		return nil, err
	}
	return &sharedAH{raw: raw, num: got.AHN}, nil
}

// PD returns the domain that ah belongs to.
func (ah *AH) PD() *PD { return orClosed(ah).pd }

// GID returns the peer device's address.
func (ah *AH) GID() GID { return orClosed(ah).gid }

// Num returns the device's number for ah (efadv_query_ah), which WC.SrcAHN holds.
// Handles of one PD for one GID share it, and the device reuses it after the last is closed.
func (ah *AH) Num() uint16 { return orClosed(ah).num }

// Control runs f on the raw AH, and holds off Close meanwhile.
func (ah *AH) Control(f func(*verbs.AH) error) error {
	ah = orClosed(ah)
	return control(&ah.res, orClosed(ah.shared).raw, f)
}

// Close frees the handle. A post that races with it either goes first or gives [ErrClosed].
//
// With the PD's last handle for the GID, the device forgets the peer (ibv_destroy_ah). Requests
// in flight to it fail. Its receives that are not yet polled then have UnknownAHN, and its
// GID on a CQ with CQExConfig.SGID.
func (ah *AH) Close() error {
	ah = orClosed(ah)
	return ah.res.close(func() error {
		ah.openIn.Store(nil)
		for qp := range ah.pd.qps {
			qp.forgetRoute()
		}
		return ah.release()
	})
}

func (ah *AH) release() error {
	c := ah.pd.ctx
	c.addressing.Lock()
	defer c.addressing.Unlock()
	if ah.shared.users > 1 {
		ah.shared.users--
		return nil
	}
	if err := c.unlessLost(verbs.DestroyAH(ah.shared.raw)); err != nil {
		return err
	}
	delete(ah.pd.ahs, ah.gid)

	recvCQs := map[*CQ]bool{}
	for qp := range ah.pd.qps {
		recvCQs[qp.recvCQ] = true
	}
	for cq := range recvCQs {
		cq.forgetSender(ah)
	}
	return nil
}

// forgetSender takes the number of ah, which is destroyed, out of the unread completions.
func (cq *CQ) forgetSender(ah *AH) {
	if cq.config.Fields&WCFieldSLID == 0 {
		return
	}
	cq.mu.Lock()
	defer cq.mu.Unlock()
	cq.drain()
	for i := range cq.backlog {
		wc := &cq.backlog[i]
		if !wc.IsRecv() || wc.SrcAHN != ah.num {
			continue
		}
		wc.SrcAHN = UnknownAHN
		if cq.config.SGID && wc.Opcode == WCRecv && wc.Status == WCSuccess {
			wc.SGID = ah.gid
			wc.HasSGID = true
		}
	}
}
