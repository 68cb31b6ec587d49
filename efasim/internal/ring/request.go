// Package ring holds the formats of what a program and the card exchange through
// shared memory: requests, receive descriptors, completions and doorbells.
package ring

import "encoding/binary"

var le = binary.LittleEndian

// Sizes that the formats fix.
const (
	RequestSize     = 64
	WideRequestSize = 128
	MaxInline       = 32
	MaxWideInline   = 80
	MaxSendSGE      = 2
	MaxRecvSGE      = 3
	MaxRDMASGE      = 1
	RecvDescSize    = 16
	KeyMask         = 1<<24 - 1

	metaSize = 32
	sgeSize  = 16
)

// Op is a request's operation.
type Op uint8

// The operations.
const (
	OpSend Op = iota
	OpRead
	OpWrite
)

func (op Op) String() string {
	if op > OpWrite {
		return "unknown operation"
	}
	return [...]string{"send", "read", "write"}[op]
}

// SGE is a range of a registered region.
type SGE struct {
	Addr        uint64
	Length, Key uint32
}

// Request is a decoded send queue entry.
type Request struct {
	ID               uint64
	Op               Op
	Phase, Signaled  bool
	HasImm, IsInline bool
	DestQP, AH       uint16
	Imm, QKey        uint32
	Remote           SGE
	count            uint16 // SGEs or inline bytes
	sges             [MaxSendSGE]SGE
	inline           [MaxWideInline]byte
}

// Bits of a request's two control bytes, read as one little-endian word.
const (
	ctrlOp        = 0xf
	ctrlImm       = 1 << 4
	ctrlInline    = 1 << 5
	ctrlMeta      = 1 << 7
	ctrlPhase     = 1 << 8
	ctrlFirstLast = 3 << 10
	ctrlSignaled  = 1 << 12

	ctrlRequired = ctrlMeta | ctrlFirstLast
	ctrlFree     = ctrlOp | ctrlImm | ctrlInline | ctrlPhase | ctrlSignaled
)

// Decode reads an entry of either size, and returns the status with which a
// malformed one fails. The id and the operation are set even then.
func (r *Request) Decode(entry []byte, id64 bool) Status {
	ctrl := le.Uint16(entry[2:])
	*r = Request{
		ID:       uint64(le.Uint16(entry)),
		Op:       Op(ctrl & ctrlOp),
		Phase:    ctrl&ctrlPhase != 0,
		Signaled: ctrl&ctrlSignaled != 0,
		HasImm:   ctrl&ctrlImm != 0,
		IsInline: ctrl&ctrlInline != 0,
		DestQP:   le.Uint16(entry[4:]),
		Imm:      le.Uint32(entry[8:]),
		AH:       le.Uint16(entry[12:]),
		QKey:     le.Uint32(entry[16:]),
	}
	if id64 {
		r.ID |= le.Uint64(entry[24:]) &^ 0xffff
	}
	switch {
	case ctrl&^ctrlFree != ctrlRequired:
		return Internal
	case r.Op > OpWrite, r.Op == OpRead && (r.HasImm || r.IsInline):
		return BadOp
	}
	return r.decodeData(entry[metaSize:], le.Uint16(entry[6:]))
}

func (r *Request) decodeData(data []byte, count uint16) Status {
	minSGE, maxSGE, maxInline := 0, MaxSendSGE, min(len(data), MaxWideInline)
	if r.Op != OpSend {
		if r.IsInline && maxInline < MaxWideInline {
			return BadOp
		}
		r.Remote = decodeSGE(data)
		data = data[sgeSize:]
		minSGE, maxSGE = MaxRDMASGE, MaxRDMASGE
	}
	switch n := int(count); {
	case r.IsInline && n > maxInline:
		return TooLong
	case r.IsInline:
		copy(r.inline[:], data[:n])
	case n < minSGE || n > maxSGE:
		return Internal
	default:
		for i := range n {
			r.sges[i] = decodeSGE(data[i*sgeSize:])
			r.sges[i].Key &= KeyMask
		}
	}
	r.count = count
	if r.Op != OpSend && r.Length() != uint64(r.Remote.Length) {
		return TooLong
	}
	return OK
}

func decodeSGE(raw []byte) SGE {
	return SGE{Length: le.Uint32(raw), Key: le.Uint32(raw[4:]), Addr: le.Uint64(raw[8:])}
}

// SGEs is the request's local memory. An inline request has none.
func (r *Request) SGEs() []SGE {
	if r.IsInline {
		return nil
	}
	return r.sges[:r.count]
}

// Inline is the data that the request itself carries.
func (r *Request) Inline() []byte {
	if !r.IsInline {
		return nil
	}
	return r.inline[:r.count]
}

// Length is the number of bytes that the request moves.
func (r *Request) Length() uint64 {
	n := uint64(len(r.Inline()))
	for _, sge := range r.SGEs() {
		n += uint64(sge.Length)
	}
	return n
}

// RecvDesc is one SGE of a receive, which runs from a First to a Last.
type RecvDesc struct {
	SGE
	ID          uint16
	First, Last bool
}

// DecodeRecv reads a receive queue entry.
func DecodeRecv(entry []byte) RecvDesc {
	ctrl := le.Uint32(entry[12:])
	return RecvDesc{
		SGE:   SGE{Addr: le.Uint64(entry), Length: uint32(le.Uint16(entry[10:])), Key: ctrl & KeyMask},
		ID:    le.Uint16(entry[8:]),
		First: ctrl&(1<<30) != 0,
		Last:  ctrl&(1<<31) != 0,
	}
}
