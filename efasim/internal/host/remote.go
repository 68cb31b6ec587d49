//go:build linux

package host

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs/efasim/internal/spec"
)

// Remote is a control connection to a device process. It is safe for
// concurrent use.
type Remote struct {
	mu   sync.Mutex
	conn net.Conn
	in   *gob.Decoder
	out  *gob.Encoder

	exited chan struct{} // the owner's only
	status error
}

func newRemote(conn net.Conn) *Remote {
	return &Remote{conn: conn, in: gob.NewDecoder(conn), out: gob.NewEncoder(conn)}
}

// Spawn starts a device process, which lasts as long as the connection.
func Spawn(cfg spec.Config, trace io.Writer) (*Remote, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "device"), os.NewFile(uintptr(pair[1]), "owner")
	conn, err := net.FileConn(ours)
	ours.Close()
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{processName},
		Stdout: trace, Stderr: os.Stderr, ExtraFiles: []*os.File{theirs},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true}, // outlives a Ctrl-C, to clean up
	}
	if err == nil {
		if err = cmd.Start(); err != nil {
			conn.Close()
		}
	}
	theirs.Close()
	if err != nil {
		return nil, err
	}
	r := newRemote(conn)
	r.exited = make(chan struct{})
	go func() {
		r.status = cmd.Wait()
		if !cmd.ProcessState.Success() {
			os.RemoveAll(cfg.Dir)
		}
		close(r.exited)
	}()
	if _, err := r.exchange(cfg); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// Dial connects to the device process that has the given folder.
func Dial(folder string) (*Remote, error) {
	dir, err := os.Open(folder)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	conn, err := net.Dial("unix", socketPath(dir, controlSocket))
	if err != nil {
		return nil, err
	}
	return newRemote(conn), nil
}

// Call makes one control request.
func (r *Remote) Call(req spec.Request) (spec.Reply, error) { return r.exchange(req) }

func (r *Remote) exchange(message any) (reply spec.Reply, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err = r.out.Encode(message); err == nil {
		err = r.in.Decode(&reply)
	}
	switch {
	case errors.Is(err, net.ErrClosed):
		return reply, errors.New("the fabric is closed")
	case err != nil:
		return reply, fmt.Errorf("the device process is gone: %w", err)
	case reply.Err != "":
		return reply, errors.New(reply.Err)
	}
	return reply, nil
}

// Close ends a device process that Spawn started, and says if it had died.
func (r *Remote) Close() error {
	_, _ = r.Call(spec.Request{Op: spec.OpEnd}) // the exit status says more
	r.conn.Close()
	<-r.exited
	if r.status != nil {
		return fmt.Errorf("the device process failed: %w", r.status)
	}
	return nil
}
