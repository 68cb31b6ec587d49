package srdnet

import (
	"encoding/binary"

	"github.com/efa-go/verbs/efa"
)

// Each message is one SRD send: a header, whose integers are big-endian, and then the payload. An
// Endpoint sends from the QP of its address, and its qkey is the low 31 bits of its instance.
//
//   - Open. The dialer sends an open with no payload, and repeats it until it has an answer. The
//     listener answers with data, which may be empty, or with a reset. It ignores a repeat whose
//     connection it has, and answers one that it has refused or ended with a reset.
//   - Data. A send's completion is its acknowledgement. A failed send is repeated as it was, so
//     messages may come twice as well as in any order. The highest limit so far counts.
//   - End. A closed side forgets the connection on flagFinAck, with a reset if it dropped unread
//     bytes. Unknown flags are ignored.
//   - Reset. It ends the connection that to and from name. A dialer that has had no answer matches
//     it by to alone. What has arrived can still be read. Data for no connection gets a reset,
//     with to and from swapped.
//   - Broken rules. Bytes past the limit or past the end, two different ends, or over maxGaps gaps
//     reset the connection. A message that is too short or of an unknown kind, and data of another
//     version, is dropped.
//
// Later versions keep version, kind, reason, to, from, gid and instance where they are. So an open
// of an unknown version gets a reset with reasonVersion, and a reset of any version is obeyed.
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
	maxMessage uint16  // the longest message that the sender can receive
	urlPort    uint16  // of the sender's address: 1 on the side that accepts, and more on the side that dials
	to, from   connID  // an open has the listener's instance in place of to
	offset     uint64  // of the payload in the sender's stream
	limit      uint64  // the offset up to which the sender takes the other stream
	gid        efa.GID // the sender's, as is instance
	instance   uint64
}

func (h *header) encode(message []byte) {
	b := message[:headerSize]
	b[0] = h.version
	b[1] = byte(h.kind)
	b[2] = byte(h.flags)
	b[3] = byte(h.reason)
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
