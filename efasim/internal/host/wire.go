//go:build linux

package host

import (
	"encoding/binary"
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs/efasim/internal/model"
)

// The shim's operations. Each request is one packet, and so is its reply.
const (
	opHello    = iota // carries the client's memory and its memory map
	opOpen            // of device file number Target; the reply carries the file
	opIoctl           // at Addr, on the device file whose inode is Target
	opFlushGPU        // CUDA's flush of the GPU whose ordinal is Target
)

const maxFiles = 2

type wireRequest struct {
	Op, Files    uint32
	Target, Addr uint64
	LockLimit    uint64          // RLIMIT_MEMLOCK, which only the client can always read
	FDs          [maxFiles]int32 // the client's numbers for the files attached
}

type wireReply struct {
	Errno     int32
	NeedsFile int32 // if not 0, send the request again with FD attached too
	FD, _     int32
	Store     uint64 // where the number of the attached file belongs
}

// link is the connection to one process's shim.
type link struct {
	fd     int
	proc   *process // nil before opHello
	client *model.Client
}

func (l *link) close() {
	if l.proc != nil {
		l.client.Close()
		l.proc.close()
	}
	unix.Close(l.fd)
}

// answer serves one request, and returns false if the link is finished.
func (s *server) answer(l *link) bool {
	req, files, err := l.receive()
	defer closeAll(files)
	if err != nil {
		return errors.Is(err, syscall.EAGAIN)
	}
	var reply wireReply
	var rights []byte
	switch {
	case len(files) != int(req.Files):
		err = syscall.ENFILE
	case req.Op == opHello && l.proc == nil && len(files) == 2:
		if l.proc, err = newProcess(l.fd, files[0], files[1]); err == nil {
			l.client = s.fabric.Connect(l.proc)
			files[0], files[1] = -1, -1
		}
	case req.Op == opOpen && l.proc != nil && req.Target < uint64(len(s.nodes)):
		var fd int
		if fd, err = l.client.Open(s.nodes[req.Target]); err == nil {
			rights = unix.UnixRights(fd)
		}
	case req.Op == opIoctl && l.proc != nil:
		var file *model.NewFile
		l.proc.lockLimit = req.LockLimit
		if file, err = l.client.Ioctl(req.Target, req.Addr, req.byNumber(files)); file != nil {
			defer unix.Close(file.FD)
			reply.Store = file.Addr
			rights = unix.UnixRights(file.FD)
		}
	case req.Op == opFlushGPU && l.proc != nil:
		l.client.FlushGPU(int(req.Target))
	default:
		err = syscall.EINVAL
	}
	return l.send(reply, rights, err) == nil
}

func newProcess(sock, mem, maps int) (*process, error) {
	peer, err := unix.GetsockoptUcred(sock, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return nil, err
	}
	return &process{pid: int(peer.Pid), mem: mem, maps: os.NewFile(uintptr(maps), "maps")}, nil
}

func (r *wireRequest) byNumber(files []int) map[int32]int {
	byNumber := make(map[int32]int, len(files))
	for i, fd := range files[:min(len(files), maxFiles)] {
		byNumber[r.FDs[i]] = fd
	}
	return byNumber
}

func (l *link) receive() (req wireRequest, files []int, err error) {
	packet, control := make([]byte, 64), make([]byte, unix.CmsgSpace(maxFiles*4))
	n, controlLen, _, _, err := unix.Recvmsg(l.fd, packet, control, unix.MSG_CMSG_CLOEXEC|unix.MSG_DONTWAIT)
	if err != nil {
		return req, nil, err
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:controlLen]); len(messages) > 0 {
		files, _ = unix.ParseUnixRights(&messages[0])
	}
	_, err = binary.Decode(packet[:n], binary.NativeEndian, &req)
	return req, files, err
}

func (l *link) send(reply wireReply, rights []byte, failure error) error {
	if fd, ok := errors.AsType[model.NeedFile](failure); ok {
		reply.NeedsFile = 1
		reply.FD = int32(fd)
	} else if failure != nil {
		errno := syscall.EIO
		errors.As(failure, &errno)
		reply.Errno = int32(errno)
	}
	packet, err := binary.Append(nil, binary.NativeEndian, reply)
	if err != nil {
		return err
	}
	return unix.Sendmsg(l.fd, packet, rights, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}

func closeAll(fds []int) {
	for _, fd := range fds {
		unix.Close(fd)
	}
}
