// Package work holds the records that pass between packages efa and hand:
// checked requests going down, completions coming up, and the count of what is
// in between. C and assembly read and write them in place.
//
// A record that package efa exports is declared there, and gen/records mirrors it here. The
// data path uses the program's own slice of them, which spares a copy of each.
package work

//go:generate go run ../../gen/records ../..

import (
	"math"
	"unsafe"
)

// What the device's descriptors can hold.
const (
	MaxSendSGEs   = 2
	MaxRecvSGEs   = 3
	MaxInline     = 80
	MaxQPN        = 1<<16 - 1
	MaxLKey       = 1<<24 - 1
	MaxRecvLength = 1<<16 - 1
	MaxHints      = 1<<2 - 1
)

// Kind says what a send request does. It is the descriptor's first control
// byte: one operation, with or without the two modifiers.
type Kind uint8

// The operations and their modifiers.
const (
	KindSend   Kind = 0
	KindRead   Kind = 1
	KindWrite  Kind = 2
	KindImm    Kind = 1 << 4
	KindInline Kind = 1 << 5
)

// Send is one checked send request, of a batch that is too varied to be posted as
// Requests or Segments.
//
// Desc has the layout of the device's own descriptor, so that one pass over a
// batch serves both paths: the direct path copies Desc to the ring with a request
// id and a phase, and the provider path reads the fields back for libefa. The setters
// write whole words, which keeps that copy free of store-forwarding stalls.
//
//	word 0     request id:16  kind:8  phase and flags:8  QP number:16  count:16
//	word 1     immediate:32  AH number:16  hints:8
//	word 2     qkey:32
//	word 3     the upper 48 bits of a wide request id, which stay zero
//	words 4-   a send's SGEs or inline bytes; for RDMA, the remote buffer and
//	           then the local SGE or inline bytes
//
// A buffer takes two words: length:32 key:32, then the address.
type Send struct {
	ID   uint64
	AH   uintptr // the struct ibv_ah, for the provider path
	Desc [16]uint64
}

// Header is what requests of one kind to one destination share.
type Header struct {
	AH      uintptr
	Words   [3]uint64 // the first of Send.Desc
	ImmMask uint32
}

// NewHeader returns the header of a request with one SGE. ah is the struct ibv_ah, and
// ahn its number.
func NewHeader(kind Kind, ah uintptr, ahn, qpn uint16, qkey uint32, hints uint8) Header {
	// Marks a request's only descriptor, and asks for a completion.
	const whole = 0x1c80 << 16
	h := Header{AH: ah, Words: [3]uint64{
		whole | uint64(kind)<<16 | uint64(qpn)<<32 | 1<<48,
		uint64(ahn)<<32 | uint64(hints)<<48,
		uint64(qkey),
	}}
	if kind&KindImm != 0 {
		h.ImmMask = math.MaxUint32
	}
	return h
}

// Begin fills what every request has.
func (s *Send) Begin(h *Header, id uint64, imm uint32) {
	s.ID = id
	s.AH = h.AH
	s.Desc[0] = h.Words[0]
	s.Desc[1] = h.Words[1] | uint64(imm&h.ImmMask)
	s.Desc[2] = h.Words[2]
}

// SetBuffer fills the first or the second buffer, as slot is 0 or 1.
func (s *Send) SetBuffer(slot uint8, addr uint64, length, key uint32) {
	s.Desc[4+2*slot] = uint64(length) | uint64(key)<<32
	s.Desc[5+2*slot] = addr
}

// ClearWide zeroes the half that only a 128-byte descriptor has.
func (s *Send) ClearWide() { *(*[8]uint64)(s.Desc[8:]) = [8]uint64{} }

// SetCount replaces the header's count of SGEs or, with KindInline, of bytes.
func (s *Send) SetCount(count uint16) { s.Desc[0] = s.Desc[0]&(1<<48-1) | uint64(count)<<48 }

// SetInline copies data, MaxInline bytes at most, over the buffers from slot on,
// and marks the header.
func (s *Send) SetInline(slot uint8, data []byte) {
	s.Desc[0] |= uint64(KindInline) << 16
	s.SetCount(uint16(len(data)))
	copy((*[MaxInline]byte)(unsafe.Pointer(&s.Desc[4+2*slot]))[:], data)
}

// Origins are what the offsets of a batch of segments count from. Each key is shifted left
// by 32 bits, to where a buffer of Send.Desc has it.
type Origins struct{ Local, Remote, LKey, RKey uint64 }

// Recv is one checked receive request.
type Recv struct {
	ID    uint64
	Count uint32
	SGEs  [MaxRecvSGEs]SGE
}
