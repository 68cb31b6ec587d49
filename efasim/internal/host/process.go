//go:build linux

package host

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs/efasim/internal/model"
)

// fastCopyMin is the size from which process_vm_readv is faster despite its extra check.
const fastCopyMin = 16 << 10

// process is a client, reached through two files that it handed over.
type process struct {
	pid  int
	mem  int      // its /proc/self/mem, which needs no right to trace it
	maps *os.File // its /proc/self/maps
	slow bool     // process_vm_readv is not allowed

	lockLimit uint64 // as of its last command
}

func (p *process) PID() int { return p.pid }

func (p *process) close() {
	unix.Close(p.mem)
	p.maps.Close()
}

func (p *process) ReadAt(buf []byte, addr int64) (int, error) {
	if p.fastCopy(unix.ProcessVMReadv, buf, addr) {
		return len(buf), nil
	}
	return p.copy(unix.SYS_PREAD64, buf, addr)
}

func (p *process) WriteAt(buf []byte, addr int64) (int, error) {
	if p.fastCopy(unix.ProcessVMWritev, buf, addr) {
		return len(buf), nil
	}
	return p.copy(unix.SYS_PWRITE64, buf, addr)
}

func (p *process) copy(call uintptr, buf []byte, addr int64) (int, error) {
	if len(buf) == 0 {
		return 0, nil
	}
	n, _, errno := unix.RawSyscall6(call, uintptr(p.mem), uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)), uintptr(addr), 0, 0)
	switch {
	case errno != 0:
		return 0, errno
	case n == 0:
		return 0, model.ErrGone
	case int(n) < len(buf):
		return int(n), syscall.EFAULT
	}
	return len(buf), nil
}

// fastCopy names the client by its process id, which another program may have been given
// since. So it first reads through p.mem, which fails once the client has ended.
func (p *process) fastCopy(call func(int, []unix.Iovec, []unix.RemoteIovec, uint) (int, error), buf []byte, addr int64) bool {
	if len(buf) < fastCopyMin || p.slow {
		return false
	}
	if _, err := p.copy(unix.SYS_PREAD64, make([]byte, 1), addr); err != nil {
		return false
	}
	local := []unix.Iovec{{Base: &buf[0]}}
	local[0].SetLen(len(buf))
	n, err := call(p.pid, local, []unix.RemoteIovec{{Base: uintptr(addr), Len: len(buf)}}, 0)
	p.slow = err != nil && err != syscall.EFAULT //nolint:errorlint // A bare errno.
	return n == len(buf)
}

func (p *process) Mapped(addr, length uint64, write bool) (file string, ok bool) {
	if _, err := p.maps.Seek(0, io.SeekStart); err != nil || length > math.MaxUint64-addr {
		return "", false
	}
	end := addr + length
	for lines := bufio.NewScanner(p.maps); addr < end && lines.Scan(); {
		low, high, rest := parseMapping(lines.Bytes())
		if high <= addr {
			continue
		}
		if low > addr || len(rest) < 2 || !write && rest[0] != 'r' || write && rest[1] != 'w' {
			return "", false
		}
		file = ""
		if start := bytes.IndexByte(rest, '/'); start >= 0 {
			file = string(rest[start:])
		}
		addr = high
	}
	return file, addr >= end
}

func (p *process) HugePages(addr, length uint64) bool {
	smaps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/smaps", p.pid)) // without it, all pages count as small
	covers := false
	for line := range bytes.Lines(smaps) {
		if flags, ok := bytes.CutPrefix(line, []byte("VmFlags:")); ok && covers {
			return bytes.Contains(flags, []byte(" hg")) || bytes.Contains(flags, []byte(" ht"))
		}
		if low, high, _ := parseMapping(line); high != 0 {
			covers = low <= addr && addr+length <= high
		}
	}
	return false
}

// parseMapping splits a line of a memory map. The rest starts with the permissions.
func parseMapping(line []byte) (low, high uint64, rest []byte) {
	first, rest, _ := bytes.Cut(line, []byte("-"))
	second, rest, _ := bytes.Cut(rest, []byte(" "))
	low, _ = strconv.ParseUint(string(first), 16, 64)
	high, _ = strconv.ParseUint(string(second), 16, 64)
	return low, high, rest
}

func (p *process) Capable(capability int) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3, Pid: int32(p.pid)}, &sets[0])
	return err == nil && sets[capability/32].Effective>>(capability%32)&1 != 0
}

func (p *process) LockLimit() uint64 { return p.lockLimit }
