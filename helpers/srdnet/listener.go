package srdnet

import (
	"net"
	"sync"

	"github.com/efa-go/verbs/helpers/internal/fifo"
)

type listener struct {
	e       *endpoint
	backlog fifo.List[conn]
	arrival sync.Cond
	err     error // why it is closed
}

// Listen starts to take connections. The text of the listener's Addr is all that a peer needs
// to dial, and is valid as a URL's host and port. It lasts as long as the Endpoint.
//
// An Endpoint has one listener at a time. Closing it resets the connections that wait for
// Accept, and leaves the others and the Endpoint open.
func (ep *Endpoint) Listen() (net.Listener, error) {
	e := ep.orClosed()
	e.mu.Lock()
	defer e.unlock()
	switch {
	case e.err != nil:
		return nil, &net.OpError{Op: "listen", Net: networkName, Err: e.err}
	case e.listener != nil:
		return nil, &net.OpError{Op: "listen", Net: networkName, Addr: e.listener.Addr(), Err: errListening}
	}
	e.listener = &listener{e: e}
	e.listener.arrival.L = &e.mu
	return e.listener, nil
}

func (l *listener) Addr() net.Addr { return addr{l.e.dev.id, listenerURLPort} }

func (l *listener) Accept() (net.Conn, error) {
	l.e.mu.Lock()
	defer l.e.unlock()
	for l.err == nil {
		if l.backlog.Len() > 0 {
			return l.backlog.Pop(), nil
		}
		l.arrival.Wait()
	}
	return nil, &net.OpError{Op: "accept", Net: networkName, Addr: l.Addr(), Err: l.err}
}

func (l *listener) Close() error {
	l.e.mu.Lock()
	defer l.e.unlock()
	if l.err == nil {
		l.close(net.ErrClosed)
	}
	return nil
}

func (l *listener) close(err error) {
	l.err = err
	for l.backlog.Len() > 0 {
		c := l.backlog.Pop()
		c.abort(err)
		c.close()
	}
	l.e.listener = nil
	l.arrival.Broadcast()
}
