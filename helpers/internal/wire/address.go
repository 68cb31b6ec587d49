package wire

import (
	"encoding/binary"
	"math"

	"github.com/efa-go/verbs/efa"
)

// Address is what a peer needs to make a link to a Transport.
type Address struct {
	Transport TransportID
	Session   SessionID
	Endpoints []Endpoint // by device
}

// Endpoint is the QP that peers address on one device.
type Endpoint struct {
	GID       efa.GID
	QPN, QKey uint32
}

const (
	endpointsAt  = HeaderSize + 16
	endpointSize = 24
)

var addressFormat = format{op: "decode transport address", magic: "EFAT", source: "Transport.Connect or Join", latest: 1}

// Encode returns the record.
func (a Address) Encode() []byte {
	record := binary.BigEndian.AppendUint64(addressFormat.header(1, len(a.Endpoints)), uint64(a.Transport))
	return appendFixed(binary.BigEndian.AppendUint64(record, uint64(a.Session)), a.Endpoints)
}

// AddressSize returns the length of the record that starts with header.
func AddressSize(header []byte) (int, error) {
	_, devices, err := addressFormat.parseHeader(header)
	return endpointsAt + devices*endpointSize, err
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
		Endpoints: make([]Endpoint, (size-endpointsAt)/endpointSize),
	}
	_, _ = binary.Decode(record[endpointsAt:], binary.BigEndian, a.Endpoints) // the size was checked
	for _, e := range a.Endpoints {
		if e.QPN > math.MaxUint16 {
			return Address{}, addressFormat.invalid("the QP number %#x has more than EFA's 16 bits; the record is corrupt", e.QPN)
		}
	}
	return a, nil
}
