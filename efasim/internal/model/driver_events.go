//go:build linux

package model

import (
	"encoding/binary"
	"fmt"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim/internal/abi"
)

// eventPipe is the writing end of a completion channel or an async event file.
type eventPipe struct {
	ctx   *context
	fd    int // -1 once the reader has gone
	inode uint64
}

// returnPipe makes an event pipe, whose reading end starts the command's response.
func (c *command) returnPipe() (*eventPipe, error) {
	const fdSize = 4
	if c.Len(abi.AttrCoreOut) < fdSize {
		return nil, syscall.ENOSPC
	}
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, syscall.ENOMEM
	}
	_ = unix.SetNonblock(ends[1], true) // cannot fail on a new pipe
	p := &eventPipe{ctx: c.context, fd: ends[1], inode: inodeOf(ends[1])}
	c.pipes[p.fd] = p
	c.watch(p.fd)
	c.newFile = &NewFile{FD: ends[0], Addr: c.Pointer(abi.AttrCoreOut)}
	return p, nil
}

// Hangup says that the reader of an event pipe has closed it. For an async
// event file, that is the only sign that the library has closed the context.
func (f *Fabric) Hangup(fd int) {
	p := f.pipes[fd]
	if p == nil {
		return
	}
	delete(f.pipes, fd)
	unix.Close(fd)
	p.fd = -1
	if p.ctx.async == p {
		p.ctx.close()
	}
}

func (c *command) createChannel() error {
	_, err := c.returnPipe()
	c.Out(abi.AttrCoreOut, uint32(0))
	return err
}

func (c *command) channel(theirs int32) (*eventPipe, error) {
	fd, err := c.clientFile(theirs)
	if err != nil {
		return nil, err
	}
	inode := inodeOf(fd)
	for _, p := range c.pipes {
		if p.inode == inode && p.ctx == c.context && p != c.async {
			return p, nil
		}
	}
	return nil, syscall.EBADF
}

// send writes one event, and returns 1, or 0 if the pipe is full or closed.
func (p *eventPipe) send(record []byte) uint32 {
	n, _ := unix.Write(p.fd, record)
	return when[uint32](n == len(record), 1)
}

// dropUnread removes an object's unread events, as the kernel does when it is
// destroyed, and returns how many of those sent the client has read.
func (p *eventPipe) dropUnread(userHandle uint64, size int, sent uint32) uint32 {
	if sent == 0 {
		return 0
	}
	// A reader of our own, since the client's may be a blocking one.
	reader, err := unix.Open(fmt.Sprintf("/proc/self/fd/%d", p.fd), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return sent
	}
	defer unix.Close(reader)
	buf := p.ctx.buf
	n, _ := unix.Read(reader, buf)
	for record := range slices.Chunk(buf[:max(n, 0)/size*size], size) {
		if binary.LittleEndian.Uint64(record) == userHandle {
			sent--
		} else {
			p.send(record)
		}
	}
	return sent
}

// eventSource is the part of a CQ or QP that async events name.
type eventSource struct {
	ctx        *context
	userHandle uint64
	raised     uint32
}

func (s *eventSource) raise(event verbs.EventType) {
	var record [abi.AsyncEventSize]byte
	binary.LittleEndian.PutUint64(record[:], s.userHandle)
	binary.LittleEndian.PutUint32(record[8:], uint32(event))
	s.raised += s.ctx.async.send(record[:])
	s.ctx.Tracef("process %d: async event %v", s.ctx.pid, event)
}

func (s *eventSource) reported() uint32 {
	return s.ctx.async.dropUnread(s.userHandle, abi.AsyncEventSize, s.raised)
}
