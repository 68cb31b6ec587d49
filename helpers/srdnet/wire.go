package srdnet

import (
	"encoding/binary"

	"github.com/efa-go/verbs/efa"
)

// docs/streams.md specifies this format. Peers of other releases depend on it.
const (
	wireVersion = 1
	headerSize  = 64
)

type kind uint8

const (
	kindOpen  kind = 1 // asks for a connection
	kindData  kind = 2 // the sender's state, and perhaps bytes; the first also accepts an open
	kindReset kind = 3 // the sender has no such connection; it is never answered
)

type flags uint8

const (
	flagFin    flags = 1 << iota // the stream ends with this message
	flagFinAck                   // the sender needs no more of the other stream: it has it all, or is closed
	flagProbe                    // the sender wants a message in return
)

// reason says why a reset refuses an open.
type reason uint8

const (
	reasonNone reason = iota
	reasonNoListener
	reasonBacklog
	reasonMaxConns
	reasonInstance
	reasonVersion
)

// connID is one side's random, nonzero name for a connection.
type connID uint64

// header starts every message.
type header struct {
	version    uint8
	kind       kind
	flags      flags
	reason     reason
	maxMessage uint16 // the longest message that the sender can receive
	urlPort    uint16 // of the sender's address
	to, from   connID // an open has the listener's instance in place of to
	offset     uint64 // of the payload in the sender's stream
	limit      uint64 // the offset up to which the sender takes the other stream
	gid        efa.GID
	instance   uint64
}

func (h *header) encode(message []byte) {
	b := message[:headerSize]
	b[0], b[1], b[2], b[3] = h.version, byte(h.kind), byte(h.flags), byte(h.reason)
	binary.BigEndian.PutUint16(b[4:], h.maxMessage)
	binary.BigEndian.PutUint16(b[6:], h.urlPort)
	binary.BigEndian.PutUint64(b[8:], uint64(h.to))
	binary.BigEndian.PutUint64(b[16:], uint64(h.from))
	binary.BigEndian.PutUint64(b[24:], h.offset)
	binary.BigEndian.PutUint64(b[32:], h.limit)
	copy(b[40:], h.gid[:])
	binary.BigEndian.PutUint64(b[56:], h.instance)
}

// decode reports false for a message that is to be dropped. An open or a reset of any
// version passes, so that a dial between two versions is refused and does not time out.
func decode(b []byte) (h header, payload []byte, ok bool) {
	if len(b) < headerSize {
		return h, nil, false
	}
	h = header{
		version: b[0], kind: kind(b[1]), flags: flags(b[2]), reason: reason(b[3]),
		maxMessage: binary.BigEndian.Uint16(b[4:]),
		urlPort:    binary.BigEndian.Uint16(b[6:]),
		to:         connID(binary.BigEndian.Uint64(b[8:])),
		from:       connID(binary.BigEndian.Uint64(b[16:])),
		offset:     binary.BigEndian.Uint64(b[24:]),
		limit:      binary.BigEndian.Uint64(b[32:]),
		gid:        efa.GID(b[40:56]),
		instance:   binary.BigEndian.Uint64(b[56:]),
	}
	switch h.kind {
	case kindOpen:
		ok = h.from != 0 && (h.version != wireVersion || h.maxMessage > headerSize)
	case kindData:
		ok = h.from != 0 && h.version == wireVersion && h.maxMessage > headerSize
	case kindReset:
		ok = true
	}
	return h, b[headerSize:], ok
}
