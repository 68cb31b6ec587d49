//go:build linux

package vfiouser

import (
	"encoding/binary"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const (
	page                     = 4096
	trappedBAR, sharedBAR    = 0, 2
	ramAddr, trappedSize     = 1 << 20, 16
	testVectors, connectFlag = 3, dataEventFD | actionTrigger
)

// scratchpad is a function whose registers are plain memory.
type scratchpad struct {
	registers [trappedSize]byte
	shared    *SharedMemory
}

func (s *scratchpad) Region(index RegionIndex) Region {
	return map[RegionIndex]Region{trappedBAR: {Size: trappedSize}, sharedBAR: {Size: page, Shared: s.shared}}[index]
}

func (*scratchpad) Vectors() int                               { return testVectors }
func (s *scratchpad) Read(_ RegionIndex, at uint64, p []byte)  { copy(p, s.registers[at:][:len(p)]) }
func (s *scratchpad) Write(_ RegionIndex, at uint64, p []byte) { copy(s.registers[at:][:len(p)], p) }
func (s *scratchpad) Reset()                                   { clear(s.registers[:]) }

func sharedMemory(t testing.TB, size int) *SharedMemory {
	m, err := NewSharedMemory("test", size)
	require.NoError(t, err)
	t.Cleanup(func() { m.Close() })
	return m
}

// client plays QEMU.
type client struct {
	t        *testing.T
	conn     *net.UnixConn
	function scratchpad
	mu       sync.Mutex
	guest    Guest
	ended    chan error
}

func connect(t *testing.T) *client {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	var ends [2]*net.UnixConn
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "socket")
		conn, err := net.FileConn(file)
		require.NoError(t, err)
		file.Close()
		ends[i] = conn.(*net.UnixConn)
	}
	c := &client{t: t, conn: ends[0], function: scratchpad{shared: sharedMemory(t, page)}, ended: make(chan error, 1)}
	var server sync.WaitGroup
	server.Go(func() { c.ended <- Serve(ends[1], &c.mu, &c.function, &c.guest); ends[1].Close() })
	t.Cleanup(func() { c.conn.Close(); server.Wait() })
	return c
}

func (c *client) call(cmd command, body []byte, files ...int) (*message, syscall.Errno) {
	require.NoError(c.t, send(c.conn, &message{header{ID: 7, Command: cmd}, body, files}))
	reply, err := receive(c.conn)
	require.NoError(c.t, err)
	c.t.Cleanup(reply.closeFiles)
	require.Equal(c.t, header{7, cmd, reply.Size, flagReply | min(reply.Errno, 1)*flagError, reply.Errno}, reply.header)
	return reply, syscall.Errno(reply.Errno)
}

func (c *client) do(cmd command, body []byte, files ...int) *message {
	reply, errno := c.call(cmd, body, files...)
	require.Zero(c.t, errno)
	return reply
}

func (c *client) locked(run func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	run()
}

func TestDiscovery(t *testing.T) {
	c := connect(t)
	assert.Contains(t, string(c.do(cmdVersion, encode(version{0, 1})).body), `"max_msg_fds":8`)
	assert.Equal(t, encode(deviceInfo{16, canReset | isPCI, 9, 3}), c.do(cmdDeviceInfo, encode(deviceInfo{})).body)
	assert.Equal(t, encode(irqInfo{16, irqHasEventFD, kindMSIX, testVectors}), c.do(cmdIRQInfo, encode(irqInfo{Kind: kindMSIX})).body)

	reply := c.do(cmdRegionInfo, encode(regionInfo{Index: sharedBAR}))
	assert.Equal(t, encode(regionInfo{ArgSize: 32, Flags: canRead | canWrite | canMap, Index: sharedBAR, Size: page}), reply.body)
	require.Len(t, reply.files, 1)
	assert.ErrorIs(t, unix.Ftruncate(reply.files[0], 0), syscall.EPERM, "which would make the card fault")
}

func TestRegionsHoldWhatIsWritten(t *testing.T) {
	c := connect(t)
	for _, index := range []RegionIndex{trappedBAR, sharedBAR} {
		at := encode(access{Offset: 4, Index: index, Count: 3})
		require.NoError(t, send(c.conn, &message{header: header{Command: cmdRegionWrite, Flags: flagNoReply}, body: append(at, "abc"...)}))
		assert.Equal(t, append(at, "abc"...), c.do(cmdRegionRead, at).body)
	}
	c.do(cmdReset, nil)
	c.locked(func() { assert.Zero(t, c.function.registers) })
}

func TestMemoryStaysMappedUntilTheClientGoes(t *testing.T) {
	c, ram := connect(t), sharedMemory(t, 2*page)
	copy(ram.Bytes[page:], "second page")
	c.do(cmdDMAMap, encode(dmaMap{Flags: canRead | canWrite, Offset: page, Addr: ramAddr, Size: page}), ram.FD)
	c.do(cmdDMAMap, encode(dmaMap{Flags: canRead, Addr: 0, Size: page}), ram.FD)
	var held []byte
	c.locked(func() {
		held, _ = c.guest.Slice(ramAddr, page)
		_, past := c.guest.Slice(ramAddr+1, page)
		assert.False(t, past)
		assert.Empty(t, c.guest.From(0), "it is read-only")
	})
	c.do(cmdDMAUnmap, encode(dmaUnmap{Addr: ramAddr, Size: page}))
	c.locked(func() { assert.Empty(t, c.guest.From(ramAddr)) })
	assert.Equal(t, "second page", string(held[:11]))

	c.conn.Close()
	require.NoError(t, <-c.ended)
	assert.Empty(t, c.guest.files)
}

func TestAnInterruptWaitsForItsVector(t *testing.T) {
	c := connect(t)
	event, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	require.NoError(t, err)
	defer unix.Close(event)
	raised := func() bool { n, _ := unix.Read(event, make([]byte, 8)); return n > 0 }
	one := encode(setIRQs{Flags: connectFlag, Kind: kindMSIX, Start: 2, Count: 1})
	for _, disconnect := range [][]byte{one, encode(setIRQs{Flags: dataNone | actionTrigger, Kind: kindMSIX})} {
		c.do(cmdSetIRQs, disconnect)
		c.locked(func() { c.guest.Interrupt(2) })
		assert.False(t, raised())
		c.do(cmdSetIRQs, one, event)
		assert.True(t, raised())
	}
}

func TestRefusals(t *testing.T) {
	c, ram := connect(t), sharedMemory(t, page)
	unsealed, err := unix.MemfdCreate("unsealed", unix.MFD_CLOEXEC)
	require.NoError(t, err)
	defer unix.Close(unsealed)
	for name, r := range map[string]struct {
		cmd   command
		args  any
		files []int
		want  syscall.Errno
	}{
		"an unknown command":     {99, version{}, nil, syscall.ENOTSUP},
		"another version":        {cmdVersion, version{Major: 1}, nil, syscall.ENOTSUP},
		"a short message":        {cmdDMAMap, version{}, nil, syscall.EINVAL},
		"memory that can shrink": {cmdDMAMap, dmaMap{Flags: canWrite, Size: page}, []int{unsealed}, syscall.EBADF},
		"memory past its file":   {cmdDMAMap, dmaMap{Flags: canWrite, Offset: 1, Size: page}, []int{ram.FD}, syscall.EINVAL},
		"a read past the end":    {cmdRegionRead, access{Offset: trappedSize - 1, Count: 2}, nil, syscall.EINVAL},
		"a write with no data":   {cmdRegionWrite, access{Count: 2}, nil, syscall.EINVAL},
		"no such vector":         {cmdSetIRQs, setIRQs{Flags: connectFlag, Kind: kindMSIX, Start: testVectors, Count: 1}, nil, syscall.EINVAL},
	} {
		_, errno := c.call(r.cmd, encode(r.args), r.files...)
		assert.Equal(t, r.want, errno, name)
	}
	_, err = c.conn.Write([]byte("GET / HTTP/1.1\r\n\r\n"))
	require.NoError(t, err)
	assert.ErrorContains(t, <-c.ended, "another protocol")
}

func FuzzMessage(f *testing.F) {
	f.Add(uint16(cmdDMAMap), encode(dmaMap{Flags: canWrite, Addr: ramAddr, Size: page}), true)
	f.Add(uint16(cmdDMAUnmap), encode(dmaUnmap{Flags: unmapAll}), false)
	f.Add(uint16(cmdSetIRQs), encode(setIRQs{Flags: connectFlag, Kind: kindMSIX, Count: 1}), true)
	f.Add(uint16(cmdRegionRead), encode(access{Index: sharedBAR, Count: 8}), false)
	f.Add(uint16(cmdRegionWrite), append(encode(access{Count: 1}), 1), false)
	ram, function := sharedMemory(f, page), &scratchpad{shared: sharedMemory(f, page)}
	f.Fuzz(func(t *testing.T, cmd uint16, body []byte, withFile bool) {
		s, request := session{function, new(Guest)}, &message{header: header{Command: command(cmd)}, body: body}
		if withFile {
			fd, err := unix.Dup(ram.FD)
			require.NoError(t, err)
			request.files = []int{fd}
		}
		reply := s.answer(request)
		request.closeFiles()
		require.LessOrEqual(t, binary.Size(reply.header)+len(reply.body), maxMessage)
		for _, r := range s.guest.ranges {
			clear(r.bytes) // all of it is mapped
		}
		s.guest.Memory.release()
		s.guest.Interrupts.release()
	})
}
