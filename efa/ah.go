package efa

import (
	"cmp"
	"errors"
	"sync/atomic"
	"syscall"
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

	res resource
	raw *verbs.AH
	pd  *PD
	gid GID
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
	// NotGlobal clears is_global.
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

func (ah *AH) open(attr AHAttr) (err error) {
	c, port := ah.pd.ctx, cmp.Or(attr.Port, onlyPort)
	err = cmp.Or(c.requireAll(opCreateAH), within(opCreateAH,
		bound{"Port", port, 1, c.attr.PhysPortCount}, bound{"SGIDIndex", attr.SGIDIndex, 0, c.gids - 1}))
	if err != nil {
		return err
	}
	path := verbs.AHAttr{PortNum: uint8(port), GRH: verbs.GlobalRoute{
		FlowLabel:    attr.FlowLabel,
		SGIDIndex:    uint8(attr.SGIDIndex),
		HopLimit:     cmp.Or(attr.HopLimit, 1),
		TrafficClass: attr.TrafficClass,
	}}
	*path.GRH.DGID.Raw() = attr.DGID
	if !attr.NotGlobal {
		path.IsGlobal = 1
	}
	if ah.raw, err = verbs.CreateAH(ah.pd.raw, &path); err != nil {
		if attr.NotGlobal && errors.Is(err, syscall.EINVAL) {
			return invalid(opCreateAH, "the kernel gives the device the GID of a global path only; leave NotGlobal unset")
		}
		return atLimit(opCreateAH, err, c.attr.MaxAH, "AH")
	}
	var got verbs.EFAAHAttr
	if err = verbs.EFAQueryAH(ah.raw, &got, sizeOf(&got)); err != nil {
		_ = verbs.DestroyAH(ah.raw) // the first error says more
		return err
	}
	ah.address, ah.num = uintptr(unsafe.Pointer(ah.raw)), got.AHN
	ah.openIn.Store(ah.pd)
	return nil
}

// PD returns the domain that ah belongs to.
func (ah *AH) PD() *PD { return orClosed(ah).pd }

// GID returns the peer device's address.
func (ah *AH) GID() GID { return orClosed(ah).gid }

// Num returns the device's number for ah (efadv_query_ah), which WC.SrcAHN holds.
// Handles of one PD for one GID share it, and the device reuses it after Close.
func (ah *AH) Num() uint16 { return orClosed(ah).num }

// Control runs f on the raw AH, and holds off Close meanwhile.
func (ah *AH) Control(f func(*verbs.AH) error) error {
	ah = orClosed(ah)
	return control(&ah.res, ah.raw, f)
}

// Close frees the handle (ibv_destroy_ah). Requests in flight that use it fail, and
// a post that races with Close either goes first or gives [ErrClosed].
func (ah *AH) Close() error {
	ah = orClosed(ah)
	return ah.res.close(func() error {
		ah.openIn.Store(nil)
		for qp := range ah.pd.ctx.qps.all {
			if qp.rules.pd == ah.pd {
				qp.forgetRoute()
			}
		}
		return ah.pd.ctx.unlessLost(verbs.DestroyAH(ah.raw))
	})
}
