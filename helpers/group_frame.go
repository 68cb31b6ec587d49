package helpers

import (
	"encoding/binary"
	"errors"
	"io"
)

// groupVersion changes with the frames, and with the keys and values of a collective call.
const groupVersion = 2

type frameKind uint8

// A rank sends hello, and rank 0 answers with welcome or refusal. Those three and the header
// stay the same in every version. Then the rank sends requests, each with a new id.
const (
	frameHello   frameKind = iota + 1 // value: a groupHello as JSON
	frameWelcome                      // value: the timeout in nanoseconds, 8 bytes
	frameRefusal                      // value: the reason

	frameHeartbeat
	frameBye // the sender's last frame; value: the reason

	framePut     // key and value; answered by frameDone
	frameDelete  // key; answered by frameDone
	frameWatch   // key: the prefix; answered by events, or by frameDone if it is refused
	frameUnwatch // not answered

	frameDone   // value: the reason for a failure
	frameSet    // key and value
	frameGone   // key; value: how its owner left, if it did
	frameListed // ends the keys that a watch found
)

// frameStatus says which error the reason in a frame matches.
type frameStatus uint8

const (
	statusPlain frameStatus = iota
	statusExists
	statusSilent
	// statusLater is a refusal after which the rank asks again.
	statusLater
)

// frame is one message between rank 0 and another rank. Its header is the kind (1 byte), the
// status (1), the id (8), and the lengths of the key (2) and the value (4), little-endian.
type frame struct {
	kind   frameKind
	status frameStatus
	id     uint64
	key    string
	value  []byte
}

const frameHeaderSize = 16

var errBadFrame = errors.New("it sent what no rank of this version does")

func (f frame) writeTo(w io.Writer) error {
	header := append(make([]byte, 0, frameHeaderSize+len(f.key)), byte(f.kind), byte(f.status))
	header = binary.LittleEndian.AppendUint64(header, f.id)
	header = binary.LittleEndian.AppendUint16(header, uint16(len(f.key)))
	header = binary.LittleEndian.AppendUint32(header, uint32(len(f.value)))
	if _, err := w.Write(append(header, f.key...)); err != nil {
		return err
	}
	_, err := w.Write(f.value)
	return err
}

func readFrame(r io.Reader) (frame, error) {
	var header [frameHeaderSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return frame{}, err
	}
	keySize := uint32(binary.LittleEndian.Uint16(header[10:]))
	valueSize := binary.LittleEndian.Uint32(header[12:])
	if keySize > MaxKeySize || valueSize > MaxValueSize {
		return frame{}, errBadFrame
	}
	body := make([]byte, keySize+valueSize)
	if _, err := io.ReadFull(r, body); err != nil {
		return frame{}, err
	}
	return frame{
		kind:   frameKind(header[0]),
		status: frameStatus(header[1]),
		id:     binary.LittleEndian.Uint64(header[2:]),
		key:    string(body[:keySize]),
		value:  body[keySize:],
	}, nil
}

// leftFrame carries a departure, which frame.departure reads.
func leftFrame(kind frameKind, key string, left leftError) frame {
	f := frame{kind: kind, key: key, value: []byte(left.text)}
	if left.silent {
		f.status = statusSilent
	}
	return f
}

func (f frame) departure() leftError {
	return leftError{text: peerText(string(f.value)), silent: f.status == statusSilent}
}
