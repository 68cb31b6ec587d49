package efa

import (
	"math"
	"strconv"

	"github.com/efa-go/verbs/internal/work"
)

// badLength is the Length of the SGE that MR.All returns for a region that is closed or too
// long. Every post refuses it.
const badLength = math.MaxUint32

// Dest is the QP that a request goes to.
type Dest struct {
	AH        *AH
	QPN, QKey uint32
}

// Op is what a send request does.
type Op uint8

// The operations of a send queue. UD has only the first two.
const (
	OpSend     Op = iota // ibv_wr_send
	OpSendImm            // ibv_wr_send_imm
	OpWrite              // ibv_wr_rdma_write
	OpWriteImm           // ibv_wr_rdma_write_imm
	OpRead               // ibv_wr_rdma_read

	opReadImm // what WithImm makes of a read; no QP has it
)

// ops describes each Op.
var ops = [...]struct {
	kind    work.Kind
	flag    SendOps
	opcode  WROpcode
	feature *feature
	name    string
}{
	OpSend:     {work.KindSend, SendOpSend, WRSend, nil, "send"},
	OpSendImm:  {work.KindSend | work.KindImm, SendOpSendWithImm, WRSend, nil, "send with immediate"},
	OpWrite:    {work.KindWrite, SendOpRDMAWrite, WRRDMAWrite, &featureWrite, "RDMA write"},
	OpWriteImm: {work.KindWrite | work.KindImm, SendOpRDMAWriteWithImm, WRRDMAWrite, &featureWrite, "RDMA write with immediate"},
	OpRead:     {work.KindRead, SendOpRDMARead, WRRDMARead, &featureRead, "RDMA read"},
}

func (op Op) String() string {
	if op > OpRead {
		return "Op(" + strconv.Itoa(int(op)) + ")"
	}
	return ops[op].name
}

// sgeList holds a request's SGEs by value, so that filling a batch allocates nothing.
type sgeList struct {
	count int // may exceed len(sges), which the post refuses
	sges  [work.MaxRecvSGEs]SGE
}

func (l *sgeList) set(sges []SGE) {
	l.count = len(sges)
	for i := range min(len(sges), len(l.sges)) {
		l.sges[i] = sges[i]
	}
}

func (l *sgeList) get() []SGE { return l.sges[:min(l.count, len(l.sges))] }

// SendWR is a request for [QP.PostSend]. [Send], [Write] and [Read] make the usual
// ones.
type SendWR struct {
	// ID comes back in the request's completion.
	ID uint64
	Op Op
	// Imm is what OpSendImm and OpWriteImm put in the peer's completion.
	Imm uint32
	// Flags must hold SendSignaled, unless the QP signals all requests. EFA has
	// neither SendFence nor SendSolicited.
	Flags SendFlags
	// Hints needs QPConfig.ProcessingHints (efadv_wr_set_processing_hints).
	Hints ProcessingHints
	Dest  Dest
	// Inline, if not empty, takes the place of the SGEs. It is copied at the post
	// and needs no region. See QPConfig.MaxInlineData and QPConfig.InlineWrite.
	Inline []byte
	// Remote is where an RDMA read or write starts, and how long it may be.
	Remote Remote

	list sgeList
}

// Send returns a signaled request that sends the bytes of src, in order, as one
// message. It uses up a receive at the peer.
func Send(id uint64, to Dest, src ...SGE) (wr SendWR) {
	wr.ID = id
	wr.Flags = SendSignaled
	wr.Dest = to
	wr.list.set(src)
	return wr
}

// Write returns a signaled request that writes src, one SGE, to the start of dst.
// The target must hold an AH for this device.
func Write(id uint64, to Dest, dst Remote, src ...SGE) (wr SendWR) {
	wr.ID = id
	wr.Op = OpWrite
	wr.Flags = SendSignaled
	wr.Dest = to
	wr.Remote = dst
	wr.list.set(src)
	return wr
}

// Read returns a signaled request that fills dst, one SGE, from the start of src.
// The target must hold an AH for this device.
func Read(id uint64, from Dest, src Remote, dst ...SGE) (wr SendWR) {
	wr.ID = id
	wr.Op = OpRead
	wr.Flags = SendSignaled
	wr.Dest = from
	wr.Remote = src
	wr.list.set(dst)
	return wr
}

// SetSend refills wr in place, as assigning [Send]'s result to it would, for less
// than that copy costs.
func (wr *SendWR) SetSend(id uint64, to Dest, src SGE) { wr.set(id, OpSend, to, Remote{}, src) }

// SetWrite is like SetSend, for [Write].
func (wr *SendWR) SetWrite(id uint64, to Dest, dst Remote, src SGE) {
	wr.set(id, OpWrite, to, dst, src)
}

// SetRead is like SetSend, for [Read].
func (wr *SendWR) SetRead(id uint64, from Dest, src Remote, dst SGE) {
	wr.set(id, OpRead, from, src, dst)
}

// set assigns field by field, because the compiler builds a literal elsewhere and copies it.
func (wr *SendWR) set(id uint64, op Op, dest Dest, remote Remote, local SGE) {
	if wr != nil {
		wr.ID = id
		wr.Op = op
		wr.Imm = 0
		wr.Flags = SendSignaled
		wr.Hints = 0
		wr.Dest = dest
		wr.Inline = nil
		wr.Remote = remote
		wr.list.count = 1
		wr.list.sges[0] = local
		*(*[work.MaxRecvSGEs - 1]SGE)(wr.list.sges[1:]) = [work.MaxRecvSGEs - 1]SGE{}
	}
}

// WithImm returns wr as a send or write that gives the peer a completion with imm.
// A read cannot, and posting the result is an error.
func (wr SendWR) WithImm(imm uint32) SendWR {
	switch wr.Op {
	case OpSend:
		wr.Op = OpSendImm
	case OpWrite:
		wr.Op = OpWriteImm
	case OpRead:
		wr.Op = opReadImm
	}
	wr.Imm = imm
	return wr
}

// SetSGEs replaces the request's local buffers with a copy of sges. More than the
// QP takes is an error at the post.
func (wr *SendWR) SetSGEs(sges ...SGE) { orClosed(wr).list.set(sges) }

// SGEs returns the request's own local buffers, three at most.
func (wr *SendWR) SGEs() []SGE { return orClosed(wr).list.get() }

// RecvWR is a request for [QP.PostRecv].
type RecvWR struct {
	// ID comes back in the request's completion.
	ID uint64

	list sgeList
}

// Recv returns a request that receives one message into dst, in order. On UD the
// message starts 40 bytes in.
func Recv(id uint64, dst ...SGE) (wr RecvWR) {
	wr.ID = id
	wr.list.set(dst)
	return wr
}

// SetSGEs replaces the request's buffers with a copy of sges. More than the QP
// takes is an error at the post.
func (wr *RecvWR) SetSGEs(sges ...SGE) { orClosed(wr).list.set(sges) }

// SGEs returns the request's own buffers, three at most.
func (wr *RecvWR) SGEs() []SGE { return orClosed(wr).list.get() }
