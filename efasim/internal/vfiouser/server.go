//go:build linux

// Package vfiouser is the server's side of vfio-user, the protocol by which QEMU
// takes a PCI function from another process. It knows nothing about EFA.
package vfiouser

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

var le = binary.LittleEndian

// Function is the PCI function that a server offers.
type Function interface {
	// Region describes a BAR or the configuration space. One that is absent has no size.
	Region(index RegionIndex) Region
	// Vectors is the number of MSI-X vectors.
	Vectors() int
	// Read and Write are given only ranges that lie within a region that has no file.
	Read(index RegionIndex, offset uint64, p []byte)
	Write(index RegionIndex, offset uint64, p []byte)
	// Reset must also let go of all guest memory.
	Reset()
}

// RegionIndex is a BAR's number, or ConfigSpace.
type RegionIndex uint32

// ConfigSpace is the region of the PCI configuration space.
const ConfigSpace RegionIndex = 7

// Region is a range that the guest can address.
type Region struct {
	Size   uint64
	Shared *SharedMemory // if the guest maps it, and its accesses are not trapped
}

// Guest is what a function can do to the machine that it is plugged into.
type Guest struct {
	Memory
	Interrupts
}

// Limits on one message.
const (
	maxFiles   = 8
	maxData    = 1 << 20
	maxMessage = maxData + 64
)

type header struct {
	ID      uint16
	Command command
	Size    uint32
	Flags   uint32
	Errno   uint32
}

const (
	headerSize = 16

	flagsType   = 0xf
	flagReply   = 1
	flagNoReply = 1 << 4
	flagError   = 1 << 5
)

// message is a request or a reply. A request's files are closed after its handler.
type message struct {
	header
	body  []byte
	files []int
}

func (m *message) closeFiles() {
	for _, fd := range m.files {
		unix.Close(fd)
	}
}

// Serve answers a client until it goes, and then resets the function and empties
// guest. It holds mu whenever it uses either.
func Serve(conn *net.UnixConn, mu sync.Locker, function Function, guest *Guest) error {
	defer func() {
		mu.Lock()
		defer mu.Unlock()
		function.Reset()
		guest.Memory.release()
		guest.Interrupts.release()
	}()
	s := session{function, guest}
	for {
		request, err := receive(conn)
		if err == nil {
			mu.Lock()
			reply := s.answer(request)
			mu.Unlock()
			if request.Flags&flagNoReply == 0 {
				err = send(conn, reply)
			}
		}
		request.closeFiles()
		switch {
		case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
			return nil
		case err != nil:
			return err
		}
	}
}

func receive(conn *net.UnixConn) (*message, error) {
	m := new(message)
	var raw [headerSize]byte
	control := make([]byte, unix.CmsgSpace(4*maxFiles))
	for got := 0; got < headerSize; {
		n, controlLen, _, _, err := conn.ReadMsgUnix(raw[got:], control)
		if err != nil {
			return m, err
		}
		got += n
		parts, _ := unix.ParseSocketControlMessage(control[:controlLen]) // the kernel wrote them
		for i := range parts {
			files, _ := unix.ParseUnixRights(&parts[i])
			m.files = append(m.files, files...)
		}
	}
	_, _ = binary.Decode(raw[:], le, &m.header) // the sizes are equal
	if m.Size < headerSize || m.Size > maxMessage {
		return m, fmt.Errorf("vfio-user: a message of %d bytes: the client speaks another protocol", m.Size)
	}
	m.body = make([]byte, m.Size-headerSize)
	_, err := io.ReadFull(conn, m.body)
	return m, err
}

func send(conn *net.UnixConn, m *message) error {
	m.Size = uint32(headerSize + len(m.body))
	raw := append(encode(m.header), m.body...)
	var control []byte
	if len(m.files) > 0 {
		control = unix.UnixRights(m.files...)
	}
	n, _, err := conn.WriteMsgUnix(raw, control, nil)
	if err == nil && n < len(raw) {
		_, err = conn.Write(raw[n:])
	}
	return err
}

func encode(fixed any) []byte {
	raw, _ := binary.Append(nil, le, fixed) // fails only for a type of no fixed size
	return raw
}
