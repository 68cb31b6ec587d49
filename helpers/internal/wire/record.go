// Package wire encodes what Transports send each other: addresses, regions and messages.
// docs/formats.md lays them out.
package wire

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"syscall"

	"github.com/efa-go/verbs/efa"
)

const (
	// version is that of the records and of the messages. All hosts of a job have the same.
	version = 3
	// MaxDevices is the most devices that a record describes.
	MaxDevices = 64
	// HeaderSize covers a record's magic, its version and its number of devices.
	HeaderSize = 6
)

type (
	// TransportID ties a Region to the Transport whose keys it holds.
	TransportID uint64
	// SessionID names one side of one handshake.
	SessionID uint64
	// LinkID names one direction of a link.
	LinkID uint64
)

// format is a kind of record.
type format struct {
	op, magic string
	source    string // the call that makes such a record, for error messages
}

func (f *format) header(devices int) []byte {
	return append([]byte(f.magic), version, byte(devices))
}

func (f *format) parseHeader(record []byte) (devices int, err error) {
	if len(record) < HeaderSize || !bytes.HasPrefix(record, []byte(f.magic)) {
		return 0, f.invalid("the record starts with %q, not with %q, a version and a count; the other side must use %s",
			record[:min(len(record), HeaderSize)], f.magic, f.source)
	}
	theirs := record[4]
	devices = int(record[5])
	switch {
	case theirs != version:
		return 0, f.invalid("the record has version %d, and this library has %d; upgrade all hosts of the job together", theirs, version)
	case devices < 1 || devices > MaxDevices:
		return 0, f.invalid("the record counts %d devices, not 1 to %d; it is corrupt", devices, MaxDevices)
	}
	return devices, nil
}

func (f *format) checkSize(record []byte, size int) error {
	if len(record) != size {
		return f.invalid("the record has %d bytes, and its header calls for %d; send all of it, and no more", len(record), size)
	}
	return nil
}

func (f *format) invalid(cause string, args ...any) error {
	return &efa.Error{Op: f.op, Errno: syscall.EINVAL, Cause: fmt.Sprintf(cause, args...)}
}

// appendFixed appends values of a fixed size, for which binary.Append cannot fail.
func appendFixed[T Card | efa.Remote](record []byte, values []T) []byte {
	record, _ = binary.Append(record, binary.BigEndian, values)
	return record
}
