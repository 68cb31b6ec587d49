//go:build linux

// Package host is the device process: it puts a model.Fabric behind a folder of
// sockets and a sysfs tree.
//
//	 client process                                      device process
//	+-----------------------------------+               +------------------------+
//	| program -> libibverbs, libefa     |               | host: sockets, sysfs   |
//	|              |        |           |  unix socket  |                        |
//	|              |      shim ---------+-------------->| model: driver, card,   |
//	|              v                    |     memfd     |        network         |
//	|        rings, doorbells <---------+-------------->|                        |
//	|        registered memory <--------+---------------+ /proc/PID/mem          |
//	+-----------------------------------+               +------------------------+
//
// The process is the program that asked for it, started again, which this package's init
// takes over.
//
// A client hands over a descriptor for its memory. So the sockets are in a folder of mode
// 0700, and every byte of payload is checked against a registered region.
package host

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs/efasim/internal/model"
	"github.com/efa-go/verbs/efasim/internal/spec"
)

const (
	processName = "efasim-device" // argv[0]
	ownerFD     = 3
)

func init() {
	if len(os.Args) == 1 && os.Args[0] == processName {
		runtime.GOMAXPROCS(2) // the device's thread, and everything else
		serveOwner(os.NewFile(ownerFD, "owner"))
		syscall.Exit(0) // without the exit hooks of the program that this is not
	}
}

// serveOwner runs a fabric until its owner closes it or goes.
func serveOwner(file *os.File) {
	conn, err := net.FileConn(file)
	if err != nil {
		fmt.Fprintln(os.Stderr, "efasim: the device process has no owner:", err)
		return
	}
	signal.Ignore(syscall.SIGPIPE)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	go func() { <-signals; conn.Close() }()

	in, out := gob.NewDecoder(conn), gob.NewEncoder(conn)
	var cfg spec.Config
	if in.Decode(&cfg) != nil {
		return
	}
	dir, err := claimFolder(cfg.Dir)
	var s *server
	if err == nil {
		defer dir.Close()
		defer os.RemoveAll(cfg.Dir)
		s, err = newServer(cfg, dir)
	}
	if err != nil {
		_ = out.Encode(spec.Reply{Err: err.Error()}) // else the owner sees the end of the stream
		return
	}
	go s.run()
	if out.Encode(spec.Reply{}) == nil && !s.control(in, out) && cfg.CrashMessage != "" {
		fmt.Fprintln(os.Stderr, cfg.CrashMessage)
	}
}

func newServer(cfg spec.Config, dir *os.File) (*server, error) {
	s := &server{links: map[int]*link{}}
	s.fabric = model.New(cfg, os.Stdout, func(fd int) {
		_ = s.add(fd, 0) // at worst, the pipe is freed with its process
	})
	var errs [4]error
	s.epoll, errs[0] = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	s.wake, errs[1] = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	s.listener, errs[2] = unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	errs[3] = errors.Join(
		unix.Bind(s.listener, &unix.SockaddrUnix{Name: socketPath(dir, verbsSocket)}),
		unix.Listen(s.listener, unix.SOMAXCONN), s.add(s.listener, unix.EPOLLIN), s.add(s.wake, unix.EPOLLIN))
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	controls, err := net.Listen("unix", socketPath(dir, controlSocket))
	if err != nil {
		return nil, err
	}
	go s.acceptControls(controls)
	s.counters = counterFiles{root: filepath.Join(cfg.Dir, spec.SysfsDir), open: map[counterID]*os.File{}}
	s.nodes, err = writeSysfs(cfg)
	s.counters.update(s.fabric)
	return s, err
}

func (s *server) acceptControls(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			listener.Close()
			return
		}
		go func(conn io.ReadWriteCloser) {
			defer conn.Close()
			s.control(gob.NewDecoder(conn), gob.NewEncoder(conn))
		}(conn)
	}
}

// control serves one process's control requests, and reports whether it ended
// with spec.OpEnd.
func (s *server) control(in *gob.Decoder, out *gob.Encoder) bool {
	for {
		var req spec.Request
		if in.Decode(&req) != nil || out.Encode(s.execute(req)) != nil {
			return false
		}
		if req.Op == spec.OpEnd {
			return true
		}
	}
}

func (s *server) execute(req spec.Request) spec.Reply {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.poll() // whatever the caller has closed must count as closed
	reply := s.fabric.Control(req)
	s.counters.update(s.fabric)
	s.lastControl = time.Now()
	if !s.fabric.Paused() {
		_, _ = unix.Write(s.wake, []byte{1, 7: 0}) // fails only if it is awake already
	}
	return reply
}
