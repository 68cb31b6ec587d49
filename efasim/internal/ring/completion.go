package ring

import "fmt"

// Status is how the card says that a request ended. libefa reports it as the
// vendor error.
type Status uint8

// The statuses.
const (
	OK Status = iota
	Flushed
	Internal
	BadOp
	BadAH
	BadLKey
	TooLong
	BadRKey
	PeerReset
	NoSuchQP
	NoReceive
	ReceiveTooShort
	BadResponse
	Unresponsive
	UnknownPeer
	Unreachable
	FeatureMismatch Status = 18
)

var statusText = map[Status]string{
	OK:              "success",
	Flushed:         "flushed",
	Internal:        "internal QP error",
	BadOp:           "unsupported operation",
	BadAH:           "bad address handle",
	BadLKey:         "bad lkey, range or access",
	TooLong:         "too long",
	BadRKey:         "bad rkey, range or access",
	PeerReset:       "reset by the peer",
	NoSuchQP:        "no such QP at the peer",
	NoReceive:       "no receive posted",
	ReceiveTooShort: "receive buffer too short",
	BadResponse:     "bad response",
	Unresponsive:    "the peer stopped answering",
	UnknownPeer:     "the target has no address handle for the initiator",
	Unreachable:     "the peer never answered",
	FeatureMismatch: "feature mismatch",
}

func (s Status) String() string {
	if text, ok := statusText[s]; ok {
		return text
	}
	return fmt.Sprintf("vendor error %d", uint8(s))
}

// Sizes and marks in a completion.
const (
	CompletionSize     = 16
	WideCompletionSize = 32
	HeadSize           = 4      // the part that holds the phase, and is written last
	NoAH               = 0xffff // the receiver has no AH for the sender
)

// Completion is one entry of a CQ. The fields after Recv are for receives.
type Completion struct {
	ID                  uint64
	Status              Status
	Op                  Op
	QP                  uint16
	Recv                bool
	HasImm, Unsolicited bool
	AH, SrcQP           uint16
	Length, Imm         uint32
	SrcGID              *[16]byte // if AH is NoAH and the CQ asked for it
}

// Encode returns the wide form of the entry, of which the narrow one is a prefix.
func (c *Completion) Encode(phase bool) (entry [WideCompletionSize]byte) {
	const sendQueue, recvQueue = 1 << 1, 2 << 1
	le.PutUint16(entry[0:], uint16(c.ID))
	entry[2] = byte(c.Status)
	entry[3] = bit(phase, 0) | bit(c.HasImm, 3) | byte(c.Op&7)<<4 | bit(c.Unsolicited, 7)
	if !c.Recv {
		entry[3] |= sendQueue
		le.PutUint64(entry[4:], c.ID&^0xffff|uint64(c.QP))
		return entry
	}
	entry[3] |= recvQueue
	le.PutUint16(entry[4:], c.QP)
	le.PutUint16(entry[6:], uint16(c.Length))
	le.PutUint16(entry[8:], c.AH)
	le.PutUint16(entry[10:], c.SrcQP)
	le.PutUint32(entry[12:], c.Imm)
	if c.SrcGID != nil {
		copy(entry[16:], c.SrcGID[:])
	} else {
		le.PutUint16(entry[16:], uint16(c.Length>>16))
	}
	return entry
}

func bit(set bool, n uint) byte {
	if set {
		return 1 << n
	}
	return 0
}

// CQDoorbell is the word that a program stores after a poll, or to arm a CQ.
type CQDoorbell uint32

// NeverRung is a CQDoorbell that no program stores, since it has reserved bits set.
const NeverRung CQDoorbell = 0x1fff << 16

// Consumed is the number of completions that the program has read.
func (d CQDoorbell) Consumed() uint16 { return uint16(d) }

// HasEventCount reports whether d carries that count of events read. It has the low two bits.
func (d CQDoorbell) HasEventCount(events uint32) bool {
	return d != NeverRung && uint32(d)>>29&3 == events&3
}
