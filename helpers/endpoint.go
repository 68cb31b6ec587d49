package helpers

import (
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"

	"github.com/efa-go/verbs/efa"
)

// EndpointInfo is all that a peer needs to reach a QP.
//
// Its binary form is 24 bytes: the GID, then QPN and QKey as big-endian 32-bit
// integers. Python's efa package writes the same. Its text form is the three with
// slashes between, as in "fe80::1/7/0x1234".
type EndpointInfo struct {
	GID efa.GID
	// QPN is at most 0xFFFFFF.
	QPN, QKey uint32
}

const (
	endpointSize = 24
	maxQPN       = 1<<24 - 1

	maxEndpointText = 256 // with room for spaces
)

// LocalEndpointInfo describes qp, which must be past RESET so that it has its qkey.
func LocalEndpointInfo(qp *efa.QP) (EndpointInfo, error) {
	attr, err := qp.Query()
	if err != nil {
		return EndpointInfo{}, err
	}
	if attr.State == efa.QPStateReset {
		return EndpointInfo{}, invalid("describe endpoint", "the QP has no qkey yet; call Prepare first")
	}
	gid, err := qp.PD().Context().QueryGID(attr.Port, 0)
	if err != nil {
		return EndpointInfo{}, err
	}
	return EndpointInfo{GID: gid, QPN: qp.Num(), QKey: attr.QKey}, nil
}

func (e EndpointInfo) check(op string) error {
	if e.QPN > maxQPN {
		return invalid(op, "the QP number %#x has more than 24 bits; this is not an EFA endpoint", e.QPN)
	}
	return nil
}

// MarshalBinary returns the 24-byte record.
func (e EndpointInfo) MarshalBinary() ([]byte, error) {
	if err := e.check("encode endpoint"); err != nil {
		return nil, err
	}
	return binary.Append(nil, binary.BigEndian, e)
}

// UnmarshalBinary reads the 24-byte record, and leaves e alone if it cannot.
func (e *EndpointInfo) UnmarshalBinary(data []byte) error {
	const op = "decode endpoint"
	var got EndpointInfo
	if n, err := binary.Decode(data, binary.BigEndian, &got); err != nil || n != len(data) {
		return invalid(op, "the record has %d bytes, not %d; send all that MarshalBinary returns, and no more", len(data), endpointSize)
	}
	return e.assign(op, got)
}

// String returns the text form.
func (e EndpointInfo) String() string { return fmt.Sprintf("%v/%d/%#x", e.GID, e.QPN, e.QKey) }

// MarshalText returns the text form.
func (e EndpointInfo) MarshalText() ([]byte, error) {
	if err := e.check("encode endpoint"); err != nil {
		return nil, err
	}
	return []byte(e.String()), nil
}

// UnmarshalText reads the text form, in either letter case and with spaces around its
// parts, and leaves e alone if it cannot. The numbers are decimal, or hexadecimal
// after 0x. The limit is 256 bytes.
func (e *EndpointInfo) UnmarshalText(text []byte) error {
	const op = "parse endpoint"
	if len(text) > maxEndpointText {
		return invalid(op, "the text has %d bytes, and the limit is %d; give GID/QPN/QKEY, such as fe80::1/7/0x1234", len(text), maxEndpointText)
	}
	parts := strings.SplitN(string(text), "/", 4)
	if len(parts) != 3 {
		return invalid(op, "%.80q is not GID/QPN/QKEY, such as fe80::1/7/0x1234", text)
	}
	gid, err := efa.ParseGID(parts[0])
	if err != nil {
		return err
	}
	got := EndpointInfo{GID: gid}
	for i, field := range []*uint32{&got.QPN, &got.QKey} {
		digits, isHex := strings.CutPrefix(strings.ToLower(strings.TrimSpace(parts[1+i])), "0x")
		base := 10
		if isHex {
			base = 16
		}
		n, err := strconv.ParseUint(digits, base, 32)
		if err != nil {
			return invalid(op, "%.32q is not a number of 32 bits; write it in decimal, or in hexadecimal after 0x", parts[1+i])
		}
		*field = uint32(n)
	}
	return e.assign(op, got)
}

func (e *EndpointInfo) assign(op string, got EndpointInfo) error {
	if e == nil {
		return invalid(op, "the EndpointInfo is nil")
	}
	if err := got.check(op); err != nil {
		return err
	}
	*e = got
	return nil
}

// Peer is a destination that owns its address handle.
type Peer struct{ efa.Dest }

// Peer makes the address handle that QPs of pd need to reach e, and to be the target of
// e's RDMA reads and writes.
func (e EndpointInfo) Peer(pd *efa.PD) (*Peer, error) {
	if err := e.check("resolve endpoint"); err != nil {
		return nil, err
	}
	ah, err := pd.CreateAH(e.GID)
	if err != nil {
		return nil, err
	}
	return &Peer{efa.Dest{AH: ah, QPN: e.QPN, QKey: e.QKey}}, nil
}

// Close closes the peer's address handle.
func (p *Peer) Close() error {
	if p == nil {
		return nil
	}
	return p.AH.Close()
}
