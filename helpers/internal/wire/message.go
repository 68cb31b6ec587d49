package wire

import "encoding/binary"

// MessageSize is the length of every message. The first release cannot receive a longer one.
const MessageSize = 25

// Tag is the number that a program gives a notice.
type Tag uint64

// Kind says what a Message is for. The first release ignores all but notices.
type Kind uint8

const (
	// Notice carries a Tag. With none it is a probe, which asks only for the device's
	// acknowledgement.
	Notice Kind = iota
	// MailboxFull asks the peer to send no notices.
	MailboxFull
	// MailboxRoom lets it send them again. Of these two, the one with the highest Seq holds.
	MailboxRoom
	// CrossRequest says that the sender's Device holds an address handle for the device
	// that receives this. It asks for one in return, and for a CrossReply that says so.
	CrossRequest
	// CrossReply says the same, and asks for nothing.
	CrossReply
)

// Message is one inline send between the ends of a link.
type Message struct {
	Kind    Kind
	Device  uint8     // the index of one of the sender's devices
	Session SessionID // the sender's
	Seq     uint64    // from 1; notices and mailbox states are numbered separately
	Tag     Tag
}

// Encode writes m to buf: a notice at version 1, and any other kind at version 2.
func (m *Message) Encode(buf *[MessageSize]byte) []byte {
	buf[0] = 1
	binary.BigEndian.PutUint64(buf[1:], uint64(m.Session))
	binary.BigEndian.PutUint64(buf[9:], m.Seq)
	binary.BigEndian.PutUint64(buf[17:], uint64(m.Tag))
	if m.Kind != Notice {
		buf[0], buf[17], buf[18] = 2, byte(m.Kind), m.Device
	}
	return buf[:]
}

// DecodeMessage reports false for anything that this release does not know.
func DecodeMessage(data []byte) (m Message, ok bool) {
	if len(data) != MessageSize {
		return m, false
	}
	m.Session, m.Seq = SessionID(binary.BigEndian.Uint64(data[1:])), binary.BigEndian.Uint64(data[9:])
	if data[0] == 1 {
		m.Tag = Tag(binary.BigEndian.Uint64(data[17:]))
		return m, true
	}
	m.Kind, m.Device = Kind(data[17]), data[18]
	return m, data[0] == 2 && m.Kind > Notice && m.Kind <= CrossReply
}
