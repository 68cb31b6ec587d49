package verbs

import (
	"errors"
	"syscall"
	"unsafe"

	"github.com/efa-go/verbs/internal/dl"
)

// The static inlines that do more than forward their arguments. The generator
// emits the exported function, which checks the first argument for nil and
// calls the one here, and it stops when the upstream body changes. This file
// uses only what the oldest supported headers declare.

func cqExToCQ(cq *CQEx) *CQ { return (*CQ)(unsafe.Pointer(cq)) }

func verbsGetCtx(context *Context) *VerbsContext {
	if context == nil || context.ABICompat != verbsABIIsExtended {
		return nil
	}
	return (*VerbsContext)(unsafe.Add(unsafe.Pointer(context), -int(unsafe.Offsetof(VerbsContext{}.Context))))
}

func incRKey(rkey uint32) uint32 { return rkey&^0xff | uint32(uint8(rkey)+1) }

func isQPTSupported(caps uint32, qpt QPType) bool { return caps>>qpt&1 != 0 }

// flowLabelToUDPSport folds a 20-bit label into the 14 bits above minPort.
func flowLabelToUDPSport(label uint32, minPort uint16) uint16 {
	const lowBits, labelBits = 14, 20
	label %= 1 << labelBits
	return minPort | uint16(label%(1<<lowBits)^label>>lowBits)
}

func queryPort(context *Context, port uint8, attr *PortAttr) error {
	if attr == nil {
		return errNil("ibv_query_port", "portAttr")
	}
	*attr = PortAttr{} // an older library fills only the fields that it knows
	fn, err := extendedSlot("ibv_query_port", context, unsafe.Offsetof(VerbsContext{}.QueryPort))
	if err != nil {
		return externQueryPort(context, port, (*compatPortAttr)(unsafe.Pointer(attr)))
	}
	return toStatus(dl.Call(fn, uintptr(unsafe.Pointer(context)), uintptr(port), uintptr(unsafe.Pointer(attr)), unsafe.Sizeof(*attr)))
}

func queryDeviceEx(context *Context, input *QueryDeviceExInput, attr *DeviceAttrEx) error {
	if attr == nil {
		return errNil("ibv_query_device_ex", "attr")
	}
	if input != nil && input.CompMask != 0 {
		return syscall.EINVAL
	}
	*attr = DeviceAttrEx{}
	fn, err := extendedSlot("ibv_query_device_ex", context, unsafe.Offsetof(VerbsContext{}.QueryDeviceEx))
	if err == nil {
		err = toStatus(dl.Call(fn, uintptr(unsafe.Pointer(context)), uintptr(unsafe.Pointer(input)), uintptr(unsafe.Pointer(attr)), unsafe.Sizeof(*attr)))
	}
	if !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	*attr = DeviceAttrEx{}
	return QueryDevice(context, &attr.OrigAttr)
}

// regMR takes the older entry point unless an optional access flag is set,
// which only ibv_reg_mr_iova2 knows to drop on a kernel that lacks it.
func regMR(pd *PD, addr uintptr, length uint64, access AccessFlags) (*MR, error) {
	if access&AccessOptionalRange == 0 {
		return externRegMR(pd, addr, length, access)
	}
	return RegMRIOVA2(pd, addr, length, uint64(addr), access)
}

func regMRIOVA(pd *PD, addr uintptr, length, iova uint64, access AccessFlags) (*MR, error) {
	if access&AccessOptionalRange == 0 {
		return externRegMRIOVA(pd, addr, length, iova, access)
	}
	return RegMRIOVA2(pd, addr, length, iova, access)
}

func allocMW(pd *PD, typ MWType) (*MW, error) {
	if pd.Context == nil {
		return nil, errNil("ibv_alloc_mw", "pd")
	}
	fn, err := pd.Context.Ops.AllocMW.address("ibv_alloc_mw")
	if err != nil {
		return nil, err
	}
	return toObject[MW](dl.Call(fn, uintptr(unsafe.Pointer(pd)), uintptr(typ)))
}

func bindMW(qp *QP, mw *MW, bind *MWBind) error {
	if mw == nil || mw.Context == nil || bind == nil {
		return errNil("ibv_bind_mw", "mw or mwBind")
	}
	switch info := &bind.BindInfo; {
	case mw.Type != MWType1, info.MR == nil && info.Addr|info.Length != 0:
		return syscall.EINVAL
	case info.MR != nil && info.MR.PD != mw.PD:
		return syscall.EPERM
	}
	fn, err := mw.Context.Ops.BindMW.address("ibv_bind_mw")
	if err != nil {
		return err
	}
	return toStatus(dl.Call(fn, uintptr(unsafe.Pointer(qp)), uintptr(unsafe.Pointer(mw)), uintptr(unsafe.Pointer(bind))))
}

// create calls an extended slot that makes a T from a context and attributes.
func create[T, Attr any](verb string, context *Context, offset uintptr, attr *Attr) (*T, error) {
	if attr == nil {
		return nil, errNil(verb, "the attribute struct")
	}
	fn, err := extendedSlot(verb, context, offset)
	if err != nil {
		return nil, err
	}
	return toObject[T](dl.Call(fn, uintptr(unsafe.Pointer(context)), uintptr(unsafe.Pointer(attr))))
}

// createQPEx and createSRQEx use the classic verb when it can say the same. Its
// attributes are the start of the extended ones, and it writes back into them.
func createQPEx(context *Context, attr *QPInitAttrEx) (*QP, error) {
	if attr != nil && attr.CompMask == QPInitAttrPD {
		return CreateQP(attr.PD, (*QPInitAttr)(unsafe.Pointer(attr)))
	}
	return create[QP]("ibv_create_qp_ex", context, unsafe.Offsetof(VerbsContext{}.CreateQPEx), attr)
}

func createSRQEx(context *Context, attr *SRQInitAttrEx) (*SRQ, error) {
	if attr != nil && (attr.CompMask == SRQInitAttrPD ||
		attr.CompMask == SRQInitAttrPD|SRQInitAttrType && attr.SRQType == SRQTypeBasic) {
		return CreateSRQ(attr.PD, (*SRQInitAttr)(unsafe.Pointer(attr)))
	}
	return create[SRQ]("ibv_create_srq_ex", context, unsafe.Offsetof(VerbsContext{}.CreateSRQEx), attr)
}

// createWQ finishes what providers leave to the caller. A mutex and a condition
// variable with default attributes are all zeros.
func createWQ(context *Context, attr *WQInitAttr) (*WQ, error) {
	wq, err := create[WQ]("ibv_create_wq", context, unsafe.Offsetof(VerbsContext{}.CreateWQ), attr)
	if err != nil {
		return nil, err
	}
	// Copied as a number, since the field holds garbage that the collector must not see.
	*(*uintptr)(unsafe.Pointer(&wq.WQContext)) = uintptr(attr.WQContext)
	wq.EventsCompleted = 0
	wq.mutex = pthreadMutex{}
	wq.cond = pthreadCond{}
	return wq, nil
}

func postSRQOps(srq *SRQ, op *OpsWR, badOp **OpsWR) error {
	if srq.Context == nil || badOp == nil {
		return errNil("ibv_post_srq_ops", "srq or badOp")
	}
	fn, err := extendedSlot("ibv_post_srq_ops", srq.Context, unsafe.Offsetof(VerbsContext{}.PostSRQOps))
	if err != nil {
		*badOp = op
		return err
	}
	return toStatus(dl.Call(fn, uintptr(unsafe.Pointer(srq)), uintptr(unsafe.Pointer(op)), uintptr(unsafe.Pointer(badOp))))
}
