package engine

import (
	"errors"
	"sync"
)

// closer is the state of a Link from Close until its address handles are released.
type closer struct {
	once   sync.Once
	closed bool
	// lingers says that the peer is not waited for. It is still told, after Close has returned.
	lingers bool

	fenced   bool  // the peer has confirmed, or a fence has ended
	fenceErr error // set before safe is closed
	isSafe   bool
	safe     chan struct{} // closed once neither side's requests touch memory

	resolving  int // address handles that are being made
	releasing  bool
	releaseErr error // set before released is closed
	released   chan struct{}
}

// Closed reports whether Close has been called, on l or its Engine.
func (l *Link) Closed() bool {
	select {
	case <-l.done:
	default:
		return false
	}
	l.engine.mu.Lock()
	defer l.engine.mu.Unlock()
	return l.closed
}

// Close ends the calls that use l. It returns once their requests have ended, and nothing that
// the peer has started can land.
func (l *Link) Close() (err error) {
	l.once.Do(func() {
		l.engine.mu.Lock()
		first := !l.closed
		l.beginClose()
		l.engine.unlock()
		<-l.safe
		if !first {
			return // the Engine's Close has the result
		}
		err = l.engine.flushGPUs()
		if !l.lingers {
			<-l.released
			err = errors.Join(err, l.releaseErr)
		}
	})
	return errors.Join(l.fenceErr, err) // every time, since nil says that the memory is safe
}

// Discard closes a link whose other end is known not to exist.
func (l *Link) Discard() error {
	l.engine.mu.Lock()
	l.protocol.Discard()
	l.engine.unlock()
	return l.Close()
}

func (l *Link) beginClose() {
	if l.closed {
		return
	}
	l.closed = true
	l.end(errLinkClosed)
	l.mailbox.failWaiters(errLinkClosed, never)
	l.expectAnswer()
	l.lingers = !l.protocol.Close(func(err error) {
		l.fenced = true
		l.fenceErr = err
		if err == nil {
			l.endLeases()
		}
		l.markChanged()
	})
	l.markChanged()
}

func (l *Link) continueClose() {
	if !l.fenced || l.unfinished > 0 || l.reporting > 0 {
		return
	}
	if !l.isSafe {
		l.isSafe = true
		close(l.safe)
	}
	if l.releasing || l.resolving > 0 || !l.protocol.Over() {
		return
	}
	l.releasing = true
	e := l.engine
	e.command(func() {
		l.releaseErr = l.closeHandles()
		e.mu.Lock()
		defer e.mu.Unlock()
		l.protocol.Remove()
		delete(e.links, l.inbound)
		close(l.released)
	})
}

func (l *Link) closeHandles() (err error) {
	for _, p := range l.paths {
		err = errors.Join(err, p.ah.Close())
	}
	return err
}
