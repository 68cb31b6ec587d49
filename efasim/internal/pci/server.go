//go:build linux

package pci

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs/efasim/internal/model"
	"github.com/efa-go/verbs/efasim/internal/spec"
	"github.com/efa-go/verbs/efasim/internal/vfiouser"
)

// A doorbell is a plain store, so the cards poll. They sleep for a fraction of
// the time that they have been idle, and never spin: the guest needs the cores.
const (
	minSleep     = 20 * time.Microsecond
	maxSleep     = 2 * time.Millisecond
	idleFraction = 8
)

// Server offers each card of one fabric on a socket of its own.
type Server struct {
	mu      sync.Mutex
	fabric  *model.Fabric
	sockets []socket
}

type socket struct {
	listener *net.UnixListener
	function *Function
}

// Listen makes a socket in dir for each device, such as efa_0.sock. The trace, if
// cfg asks for one, goes to trace.
func Listen(dir string, cfg spec.Config, trace io.Writer) (*Server, error) {
	s := &Server{fabric: model.New(cfg, trace, nil)}
	for i := range cfg.Devices {
		if err := s.listen(filepath.Join(dir, spec.DeviceName(i)+".sock"), s.fabric.Card(i)); err != nil {
			s.close()
			return nil, fmt.Errorf("%s: %w", spec.DeviceName(i), err)
		}
	}
	return s, nil
}

func (s *Server) listen(path string, card *model.Card) error {
	function, err := New(card, new(vfiouser.Guest))
	if err != nil {
		return err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		function.Close()
		return err
	}
	s.sockets = append(s.sockets, socket{listener, function})
	return nil
}

func (s *Server) close() {
	for _, socket := range s.sockets {
		socket.listener.Close()
		socket.function.Close()
	}
}

// Serve takes one client on each socket, if it comes before the deadline. It
// returns when they have all gone, or when ctx ends, and removes the sockets.
func (s *Server) Serve(ctx context.Context, deadline time.Time) error {
	defer s.close()
	ctx, cancel := context.WithCancel(ctx)
	var clients, poller sync.WaitGroup
	poller.Go(func() { s.poll(ctx) })
	errs := make([]error, len(s.sockets))
	for i, socket := range s.sockets {
		clients.Go(func() {
			if err := s.serve(ctx, socket, deadline); err != nil && ctx.Err() == nil {
				errs[i] = fmt.Errorf("%s: %w", spec.DeviceName(i), err)
			}
		})
	}
	clients.Wait()
	cancel()
	poller.Wait()
	return errors.Join(errs...)
}

func (s *Server) serve(ctx context.Context, socket socket, deadline time.Time) error {
	defer context.AfterFunc(ctx, func() { socket.listener.Close() })()
	if err := socket.listener.SetDeadline(deadline); err != nil {
		return err
	}
	conn, err := socket.listener.AcceptUnix()
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	return vfiouser.Serve(conn, &s.mu, socket.function, socket.function.guest)
}

func (s *Server) poll(ctx context.Context) {
	for lastWork := time.Now(); ctx.Err() == nil; {
		s.mu.Lock()
		worked, soon := s.fabric.Step()
		s.mu.Unlock()
		if worked {
			lastWork = time.Now()
			continue
		}
		sleep := min(max(minSleep, time.Since(lastWork)/idleFraction), maxSleep)
		if soon {
			sleep = minSleep
		}
		span := unix.NsecToTimespec(int64(sleep))
		_ = unix.Nanosleep(&span, nil) // time.Sleep would take a millisecond at least
	}
}
