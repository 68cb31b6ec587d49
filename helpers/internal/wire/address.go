package wire

import (
	"encoding/binary"
	"math"

	"github.com/efa-go/verbs/efa"
)

// Address is one side's half of a handshake: what a peer needs to make a link to a Transport.
type Address struct {
	Transport TransportID
	Session   SessionID
	// Answers is the Session of the offer that this answers, or zero in an offer.
	Answers SessionID
	Cards   []Card
}

// Card is what a peer addresses on one device.
type Card struct {
	GID efa.GID
	// Receiver takes messages.
	Receiver QP
	// Target takes reads and writes. If Generation is zero there is none, and the peer must ask.
	Target     QP
	Generation Generation
}

// Generation counts the targets that a card has had, from 1.
type Generation uint64

// QP is the number and the qkey of a QP.
type QP uint64

// NewQP packs the two.
func NewQP(qpn, qkey uint32) QP { return QP(qpn)<<32 | QP(qkey) }

// Num returns the QP's number.
func (qp QP) Num() uint32 { return uint32(qp >> 32) }

// Via returns the destination of a request to qp, on the device that ah leads to.
func (qp QP) Via(ah *efa.AH) efa.Dest { return efa.Dest{AH: ah, QPN: qp.Num(), QKey: uint32(qp)} }

// LinkFrom names the messages that one session sends to another. The two directions differ,
// unless a session links to itself.
func LinkFrom(sender, receiver SessionID) LinkID { return LinkID(sender + 2*receiver) }

const (
	cardsAt  = HeaderSize + 24
	cardSize = 40
)

var addressFormat = format{op: "decode transport address", magic: "EFAT", source: "Transport.Connect, Join, Offer or Accept"}

// Encode returns the record.
func (a Address) Encode() []byte {
	record := addressFormat.header(len(a.Cards))
	record = binary.BigEndian.AppendUint64(record, uint64(a.Transport))
	record = binary.BigEndian.AppendUint64(record, uint64(a.Session))
	record = binary.BigEndian.AppendUint64(record, uint64(a.Answers))
	return appendFixed(record, a.Cards)
}

// AddressSize returns the length of the record that starts with header.
func AddressSize(header []byte) (int, error) {
	devices, err := addressFormat.parseHeader(header)
	return cardsAt + devices*cardSize, err
}

// DecodeAddress reads what Encode wrote.
func DecodeAddress(record []byte) (Address, error) {
	size, err := AddressSize(record)
	if err == nil {
		err = addressFormat.checkSize(record, size)
	}
	if err != nil {
		return Address{}, err
	}
	a := Address{
		Transport: TransportID(binary.BigEndian.Uint64(record[HeaderSize:])),
		Session:   SessionID(binary.BigEndian.Uint64(record[HeaderSize+8:])),
		Answers:   SessionID(binary.BigEndian.Uint64(record[HeaderSize+16:])),
		Cards:     make([]Card, (size-cardsAt)/cardSize),
	}
	_, _ = binary.Decode(record[cardsAt:], binary.BigEndian, a.Cards) // the size was checked
	for _, c := range a.Cards {
		if qpn := max(c.Receiver.Num(), c.Target.Num()); qpn > math.MaxUint16 {
			return Address{}, addressFormat.invalid("the QP number %#x has more than EFA's 16 bits; the record is corrupt", qpn)
		}
	}
	return a, nil
}
