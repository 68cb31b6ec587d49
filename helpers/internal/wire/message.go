package wire

import (
	"encoding/binary"

	"github.com/efa-go/verbs/efa"
)

// MessageSize is the length of every message. It fits the 32 bytes that a card sends inline.
const MessageSize = 31

// Kind says what a Message is for, and so which of its fields are used.
type Kind uint8

// These kinds have no number. They may be lost, repeated or overtaken.
const (
	// Probe tests a path, and asks only for the card's acknowledgement. It has GID and Receiver.
	Probe Kind = iota + 1
	// Heartbeat is a Probe that the peer's process answers with Alive.
	Heartbeat
	// Alive answers a Heartbeat. The receiver's cards have acknowledged every message before Seq.
	Alive
	// Refusal answers a Probe or a Heartbeat for an unknown link, and repeats its Link.
	Refusal
	// CrossRequest says that the sender's Card holds an address handle for the card
	// that receives this. It asks for one in return, and for a CrossReply that says so.
	CrossRequest
	// CrossReply says the same, and asks for nothing.
	CrossReply
)

// These kinds are numbered. The receiver handles them in order, once each.
const (
	// Hello lets the receiver start its calls.
	Hello Kind = iota + 16
	// Notice carries Tag and Written.
	Notice
	// CreditRequest asks for a Credit.
	CreditRequest
	// Credit allows Count notices since the start of the link.
	Credit
	// TargetRequest asks for the target of the receiver's Card, where the sender has
	// Generation. With MustFence it first has that generation fenced.
	TargetRequest
	// TargetReply says that Card is fenced up to Generation. With HasTarget, the next
	// generation is Target. It may also have WasLive or FenceRefused.
	TargetReply
	// RevokeLeases closes the leases in Range. With MustConfirm it asks for a Revoked.
	RevokeLeases
	// RevokeRegions does the same for regions.
	RevokeRegions
	// Revoked says that the requests under a revocation have ended. Count is how many
	// revocations with MustConfirm came before that one. It has Written.
	Revoked
	// Reset fails the reads and writes under way, and closes the leases up to Count.
	Reset
	// Close says that the sender's requests have ended for good, and that it has taken Count
	// notices. It has Written.
	Close
)

// Numbered reports whether a message of kind k has a Seq.
func (k Kind) Numbered() bool { return k >= Hello }

// Flags qualify a Message.
type Flags uint8

// See the kinds for their meaning.
const (
	MustFence Flags = 1 << iota
	MustConfirm
	HasTarget
	// WasLive says that the request named a generation that no fence had touched.
	WasLive
	// FenceRefused says that the card would not do the fence.
	FenceRefused
)

// CardSet has a bit for each of a host's cards.
type CardSet uint64

// Range is the numbers from First to Last, both included.
type Range struct{ First, Last uint64 }

// Message is one inline send between the ends of a link.
type Message struct {
	Kind  Kind
	Card  uint8
	Flags Flags
	Seq   uint32 // from 0, and wraps
	Link  LinkID

	Tag        uint64
	Count      uint64
	Written    CardSet // the receiver's cards on which a write has completed since the last such set
	Range      Range
	Generation Generation
	Target     QP
	// GID and Receiver are those of the sender's card, where a Refusal goes.
	GID      efa.GID
	Receiver QP
}

// words returns the two fields of 8 bytes that end a message of m's kind.
func (m *Message) words() (first, second *uint64) {
	switch m.Kind {
	case Notice:
		return &m.Tag, (*uint64)(&m.Written)
	case TargetRequest, TargetReply:
		return (*uint64)(&m.Generation), (*uint64)(&m.Target)
	case RevokeLeases, RevokeRegions:
		return &m.Range.First, &m.Range.Last
	}
	return &m.Count, (*uint64)(&m.Written)
}

// Encode writes m to buf.
func (m *Message) Encode(buf *[MessageSize]byte) []byte {
	buf[0] = byte(m.Kind)
	binary.BigEndian.PutUint64(buf[1:], uint64(m.Link))
	if m.Kind == Probe || m.Kind == Heartbeat {
		copy(buf[9:], m.GID[:])
		binary.BigEndian.PutUint16(buf[25:], uint16(m.Receiver.Num()))
		binary.BigEndian.PutUint32(buf[27:], uint32(m.Receiver))
		return buf[:]
	}
	first, second := m.words()
	buf[9] = m.Card
	buf[10] = byte(m.Flags)
	binary.BigEndian.PutUint32(buf[11:], m.Seq)
	binary.BigEndian.PutUint64(buf[15:], *first)
	binary.BigEndian.PutUint64(buf[23:], *second)
	return buf[:]
}

// DecodeMessage reports false for anything that Encode did not write.
func DecodeMessage(data []byte) (m Message, ok bool) {
	if len(data) != MessageSize {
		return m, false
	}
	m.Kind = Kind(data[0])
	m.Link = LinkID(binary.BigEndian.Uint64(data[1:]))
	if m.Kind == Probe || m.Kind == Heartbeat {
		copy(m.GID[:], data[9:])
		m.Receiver = NewQP(uint32(binary.BigEndian.Uint16(data[25:])), binary.BigEndian.Uint32(data[27:]))
		return m, true
	}
	first, second := m.words()
	m.Card = data[9]
	m.Flags = Flags(data[10])
	m.Seq = binary.BigEndian.Uint32(data[11:])
	*first = binary.BigEndian.Uint64(data[15:])
	*second = binary.BigEndian.Uint64(data[23:])
	return m, m.Kind >= Alive && m.Kind <= CrossReply || m.Kind >= Hello && m.Kind <= Close
}
