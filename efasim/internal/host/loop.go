//go:build linux

package host

import (
	"runtime"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs/efasim/internal/model"
)

// A doorbell is a plain store, so the device must poll. It spins for a moment
// after any work, and then sleeps for a fraction of the time that it has been idle.
const (
	spinTime      = 5 * time.Microsecond
	minSleep      = 10 * time.Microsecond // long enough for a program on the same core to get something done
	idleFraction  = 8
	maxSleep      = 2 * time.Millisecond
	pausedSleep   = 5 * time.Millisecond
	untilWoken    = time.Hour
	timeSliceNs   = 100_000
	timerSlackNs  = 1000
	eventsPerPoll = 128
)

// server runs a fabric.
type server struct {
	epoll, listener, wake int
	nodes                 []int

	mu          sync.Mutex
	fabric      *model.Fabric
	links       map[int]*link
	events      [eventsPerPoll]unix.EpollEvent
	lastControl time.Time
	counters    counterFiles
}

func (s *server) add(fd int, events uint32) error {
	return unix.EpollCtl(s.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: events, Fd: int32(fd)})
}

// run is the device's thread.
func (s *server) run() {
	runtime.LockOSThread()
	wakePromptly()
	lastWork := time.Now()
	for {
		s.mu.Lock()
		worked, limit := s.step()
		s.mu.Unlock()
		if worked {
			lastWork = time.Now()
			continue
		}
		switch idle := time.Since(lastWork); {
		case limit > maxSleep:
			s.sleep(limit)
			lastWork = time.Now()
		case idle > spinTime:
			s.sleep(min(limit, max(minSleep, idle/idleFraction)))
		}
	}
}

// wakePromptly asks that this thread's sleeps end on time, and, by a short time
// slice, that it then get a core ahead of a program that spins waiting for it.
// Neither needs privilege, and a kernel that ignores them costs only latency.
func wakePromptly() {
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, timerSlackNs, 0, 0, 0)
	if attr, err := unix.SchedGetAttr(0, 0); err == nil && attr.Policy == unix.SCHED_NORMAL {
		attr.Runtime = timeSliceNs
		_ = unix.SchedSetAttr(0, attr, 0)
	}
}

// step reports whether there was work, and the longest that the device may sleep.
func (s *server) step() (worked bool, limit time.Duration) {
	worked = s.poll()
	if !s.fabric.HasQueues() || time.Since(s.counters.updated) >= counterLifespan-maxSleep {
		s.counters.update(s.fabric)
	}
	switch {
	case !s.fabric.HasQueues():
		return worked, untilWoken
	case s.fabric.Paused():
		if time.Since(s.lastControl) >= pausedSleep {
			s.fabric.Fetch()
		}
		return worked, pausedSleep
	}
	moved, soon := s.fabric.Step()
	if soon {
		return worked || moved, minSleep
	}
	return worked || moved, maxSleep
}

// sleep ends early if a command arrives.
func (s *server) sleep(d time.Duration) {
	fds, timeout := []unix.PollFd{{Fd: int32(s.epoll), Events: unix.POLLIN}}, unix.NsecToTimespec(int64(d))
	if d > maxSleep {
		_, _ = unix.Ppoll(fds, &timeout, nil)
		return
	}
	// A raw call, because the Go scheduler's handoff would cost more than so short a sleep saves.
	_, _, _ = unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&fds[0])), 1, uintptr(unsafe.Pointer(&timeout)), 0, 0, 0)
}

// poll serves the sockets and pipes that are ready, and reports whether any was.
func (s *server) poll() bool {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(s.epoll), uintptr(unsafe.Pointer(&s.events[0])), eventsPerPoll, 0, 0, 0)
	if errno != 0 || n == 0 {
		return false
	}
	// Hangups go first: a command may need what they free.
	hangups := 0
	for _, event := range s.events[:n] {
		if event.Events&(unix.EPOLLERR|unix.EPOLLHUP) != 0 {
			s.hangup(int(event.Fd))
			hangups++
		}
	}
	if hangups > 0 {
		s.poll()
		return true
	}
	for _, event := range s.events[:n] {
		s.serve(int(event.Fd))
	}
	return true
}

func (s *server) hangup(fd int) {
	if l := s.links[fd]; l != nil {
		delete(s.links, fd)
		l.close()
	} else {
		s.fabric.Hangup(fd)
	}
}

func (s *server) serve(fd int) {
	switch fd {
	case s.wake:
		_, _ = unix.Read(fd, make([]byte, 8))
	case s.listener:
		if conn, _, err := unix.Accept4(fd, unix.SOCK_CLOEXEC); err == nil {
			s.links[conn] = &link{fd: conn}
			if s.add(conn, unix.EPOLLIN) != nil {
				s.hangup(conn)
			}
		}
	default:
		if !s.answer(s.links[fd]) {
			s.hangup(fd)
		}
	}
}
