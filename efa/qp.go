package efa

import (
	"cmp"
	"sync"
	"syscall"
	"unsafe"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/hand"
	"github.com/efa-go/verbs/internal/work"
)

// QP is a queue pair (struct ibv_qp): a send queue and a receive queue. It is tied to
// no peer, as each request names its own destination.
type QP struct {
	// mu is held for a post and for a change of state. It comes before
	// Context.numbering, which comes before a CQ's lock.
	mu               sync.Mutex
	alive            bool
	canSend, canRecv bool
	rules            postRules
	sendBatch        []work.Send
	queues           hand.QP
	recvBatch        []work.Recv
	sendCQ, recvCQ   *CQ
	feeders          [2]feeder // by work.Direction

	res     resource
	raw     *verbs.QP
	ctx     *Context
	num     uint32
	qpType  QPType
	sendOps SendOps
	granted QPCap
}

// firstSendRecords bounds the length of a new QP's sendBatch. postVaried grows it to the queue's
// depth if a longer batch comes, which is rare.
const firstSendRecords = 256

// CreateQP makes a queue pair, in state RESET (efadv_create_qp_ex for SRD,
// ibv_create_qp_ex for UD). [QP.Prepare] readies it.
func (pd *PD) CreateQP(cfg QPConfig) (*QP, error) {
	pd = orClosed(pd)
	if cfg.SendCQ == nil || cfg.RecvCQ == nil {
		return nil, invalid(opCreateQP, "SendCQ or RecvCQ is nil; set both, to one CQ if you like")
	}
	if err := cmp.Or(pd.ctx.owns(opCreateQP, "SendCQ", cfg.SendCQ.ctx), pd.ctx.owns(opCreateQP, "RecvCQ", cfg.RecvCQ.ctx)); err != nil {
		return nil, err
	}
	qp := &QP{ctx: pd.ctx, sendCQ: cfg.SendCQ, recvCQ: cfg.RecvCQ}
	err := qp.res.create(opCreateQP, "QP", []*resource{&pd.res, &cfg.SendCQ.res, &cfg.RecvCQ.res}, func() error {
		if err := pd.ctx.resolveQPConfig(&cfg); err != nil {
			return err
		}
		return qp.open(pd, &cfg)
	})
	if err != nil {
		return nil, err
	}
	return qp, nil
}

func (qp *QP) open(pd *PD, cfg *QPConfig) error {
	qp.ctx.numbering.Lock()
	defer qp.ctx.numbering.Unlock()
	if qp.sendCQ.stale || qp.recvCQ.stale {
		return &Error{Op: opCreateQP, Errno: syscall.EBUSY, Cause: causeStaleCQ}
	}
	desc := work.QP{Unsolicited: cfg.UnsolicitedWriteRecv}
	var err error
	desc.Raw, desc.Cap, err = createRawQP(pd, cfg)
	if err != nil {
		return atLimit(opCreateQP, err, qp.ctx.attr.MaxQP, "QP")
	}
	if err := qp.initQueues(&desc, cfg); err != nil {
		_ = verbs.DestroyQP(desc.Raw) // the first error says more
		return err
	}
	qp.raw = desc.Raw
	qp.num = desc.Raw.QPNum
	qp.alive = true
	qp.qpType = cfg.Type
	qp.sendOps = cfg.SendOps
	qp.rules = newPostRules(pd, cfg)
	qp.granted = QPCap{int(desc.Cap.MaxSendWR), int(desc.Cap.MaxRecvWR), cfg.MaxSendSGE, cfg.MaxRecvSGE, cfg.MaxInlineData}
	qp.sendBatch = make([]work.Send, min(desc.Cap.MaxSendWR, firstSendRecords))
	qp.recvBatch = make([]work.Recv, desc.Cap.MaxRecvWR)
	qp.feeders[work.Sends] = feeder{qp: qp, cq: qp.sendCQ, queue: &qp.queues.Sends, dir: work.Sends}
	qp.feeders[work.Recvs] = feeder{qp: qp, cq: qp.recvCQ, queue: &qp.queues.Recvs, dir: work.Recvs}

	defer qp.lockCQs()()
	qp.queues.Attach(&qp.sendCQ.queue, &qp.recvCQ.queue)
	qp.feeders[work.Sends].attach()
	qp.feeders[work.Recvs].attach()
	if cfg.UnsolicitedWriteRecv {
		qp.recvCQ.watchForOverflow()
	}
	qp.ctx.qps.add(qp.raw, qp)
	return nil
}

// createRawQP returns the QP and what it was granted.
func createRawQP(pd *PD, cfg *QPConfig) (raw *verbs.QP, _ verbs.QPCap, err error) {
	attr := verbs.QPInitAttrEx{
		SendCQ:       cfg.SendCQ.raw,
		RecvCQ:       cfg.RecvCQ.raw,
		QPType:       cfg.Type,
		CompMask:     verbs.QPInitAttrPD | verbs.QPInitAttrSendOpsFlags,
		PD:           pd.raw,
		SendOpsFlags: cfg.SendOps,
		Cap: verbs.QPCap{
			MaxSendWR:     uint32(cfg.MaxSendWR),
			MaxRecvWR:     uint32(cfg.MaxRecvWR),
			MaxSendSGE:    uint32(cfg.MaxSendSGE),
			MaxRecvSGE:    uint32(cfg.MaxRecvSGE),
			MaxInlineData: uint32(cfg.MaxInlineData),
		},
	}
	if cfg.SignalAll {
		attr.SQSigAll = 1
	}
	if cfg.Type == QPTypeUD {
		raw, err = verbs.CreateQPEx(pd.ctx.raw, &attr)
		return raw, attr.Cap, err
	}

	efaAttr := verbs.EFAQPInitAttr{DriverQPType: verbs.EFAQPDriverTypeSRD, SL: cfg.SL}
	if cfg.UnsolicitedWriteRecv {
		efaAttr.Flags |= verbs.EFAQPFlagsUnsolicitedWriteRecv
	}
	if cfg.InlineWrite {
		efaAttr.Flags |= verbs.EFAQPFlagsInlineWrite
	}
	// Releases 28.0 to 28.3 and 33.0 misread a struct longer than their own, which ends here.
	length := uint32(unsafe.Offsetof(efaAttr.WRFlags))
	if cfg.ProcessingHints {
		efaAttr.WRFlags = verbs.EFAWRExWithProcessingHints
		length = sizeOf(&efaAttr)
	}
	raw, err = verbs.EFACreateQPEx(pd.ctx.raw, &attr, &efaAttr, length)
	return raw, attr.Cap, err
}

func (qp *QP) initQueues(desc *work.QP, cfg *QPConfig) (err error) {
	desc.Ex, err = verbs.QPToQPEx(desc.Raw)
	if err != nil {
		return err
	}
	if cfg.ProcessingHints {
		desc.EFA, err = verbs.EFAQPFromQPEx(desc.Ex)
		if err != nil {
			return err
		}
	}
	if cfg.SendCQ.config.Direct {
		desc.SendRing, desc.RecvRing, err = queryRings(desc.Raw)
		if err != nil {
			return err
		}
	}
	return qp.queues.Init(desc)
}

// lockCQs locks both of qp's CQs, and returns the function that unlocks them. The
// caller holds Context.numbering, so no two goroutines take them in opposite orders.
func (qp *QP) lockCQs() (unlock func()) {
	cqs := qp.cqs()
	for _, cq := range cqs {
		cq.mu.Lock()
	}
	return func() {
		for _, cq := range cqs {
			cq.mu.Unlock()
		}
	}
}

func (qp *QP) cqs() []*CQ {
	if qp.sendCQ == qp.recvCQ {
		return []*CQ{qp.sendCQ}
	}
	return []*CQ{qp.sendCQ, qp.recvCQ}
}

// forgetRoute waits for any post in progress, and clears the cached route, so that the next
// post checks that its AH is open.
func (qp *QP) forgetRoute() {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	qp.rules.last = route{}
}

// PD returns the domain that qp belongs to.
func (qp *QP) PD() *PD { return orClosed(qp).rules.pd }

// SendCQ returns the CQ of qp's sends, writes and reads.
func (qp *QP) SendCQ() *CQ { return orClosed(qp).sendCQ }

// RecvCQ returns the CQ of qp's receives.
func (qp *QP) RecvCQ() *CQ { return orClosed(qp).recvCQ }

// Num returns the QP's number, by which peers address it. The device reuses it after
// Close.
func (qp *QP) Num() uint32 { return orClosed(qp).num }

// Type returns QPTypeSRD or QPTypeUD.
func (qp *QP) Type() QPType { return orClosed(qp).qpType }

// SendOps returns the operations that qp may post.
func (qp *QP) SendOps() SendOps { return orClosed(qp).sendOps }

// Cap returns what qp was granted, which may be more than was asked for.
func (qp *QP) Cap() QPCap { return orClosed(qp).granted }

// Control runs f on the raw QP, and holds off Close meanwhile.
func (qp *QP) Control(f func(*verbs.QP) error) error {
	qp = orClosed(qp)
	return control(&qp.res, qp.raw, f)
}

// DataOrder says in what order the bytes of one request land in memory.
type DataOrder struct {
	// WholeMessage means that no byte lands before an earlier one.
	WholeMessage bool
	// Aligned128 means the same within each aligned block of 128 bytes.
	Aligned128 bool
}

func (o DataOrder) String() string { return describe(o) }

// QueryDataOrder tells whether a program may watch memory, instead of a CQ, for the
// data of op to arrive (ibv_query_qp_data_in_order). rdma-core promises nothing on arm64.
func (qp *QP) QueryDataOrder(op Op) (DataOrder, error) {
	const name = "query data order"
	qp = orClosed(qp)
	return query(&qp.res, name, func() (DataOrder, error) {
		if op > OpRead {
			return DataOrder{}, invalid(name, causeBadOp, op)
		}
		if err := qp.ctx.require(name, &featureDataOrder); err != nil {
			return DataOrder{}, err
		}
		caps, err := verbs.QueryQPDataInOrder(qp.raw, ops[op].opcode, verbs.QueryQPDataInOrderReturnCaps)
		return DataOrder{
			WholeMessage: caps&verbs.QueryQPDataInOrderWholeMsg != 0,
			Aligned128:   caps&verbs.QueryQPDataInOrderAligned128Bytes != 0,
		}, err
	})
}
