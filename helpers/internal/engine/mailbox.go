package engine

import (
	"container/list"
	"context"
	"fmt"
	"math"
	"syscall"

	"github.com/efa-go/verbs/helpers/internal/wire"
)

// At fullMailbox unclaimed tags, the receiver asks its peer to stop. It keeps up to twice
// that many, since more may be on their way.
const fullMailbox = 1 << 16

var (
	errDropped = fmt.Errorf("the peer sent more than %d different tags that nobody waited for, and later ones were dropped; "+
		"call Wait for each notice, or Next until none is left", 2*fullMailbox)
	errPeerFull = fmt.Errorf("%w: the peer holds %d tags that nobody has waited for; try again when it has called Wait or Next for some",
		syscall.ENOBUFS, fullMailbox)
)

// mailbox holds a link's notices until they are claimed, and the calls that wait for one.
// The tag zero stands for any.
type mailbox struct {
	seen      seenSet
	unclaimed map[wire.Tag]*list.Element
	arrivals  list.List // of *unclaimedTag, by first arrival
	dropped   bool      // a notice has been dropped since unclaimed was last empty

	waiters map[wire.Tag]*list.List // of *waiter
	waiting int
}

type unclaimedTag struct {
	tag   wire.Tag
	count int
}

type waiter struct {
	tag     wire.Tag // the one that it waits for; once woken, the one that it got
	since   instant
	element *list.Element // nil once it has a result
	err     error
	woken   chan struct{}
}

// put gives a notice to a waiter, or keeps it. It drops a duplicate.
func (m *mailbox) put(seq uint64, tag wire.Tag) {
	if !m.seen.add(seq) {
		return
	}
	for _, key := range [...]wire.Tag{tag, 0} {
		if waiters := m.waiters[key]; waiters != nil {
			w := waiters.Front().Value.(*waiter)
			m.wake(w, nil)
			w.tag = tag
			return
		}
	}
	switch element := m.unclaimed[tag]; {
	case element != nil:
		element.Value.(*unclaimedTag).count++
	case len(m.unclaimed) == 2*fullMailbox:
		if !m.dropped {
			m.dropped = true
			m.failWaiters(errDropped, math.MaxInt64)
		}
	case m.unclaimed == nil:
		m.unclaimed = map[wire.Tag]*list.Element{}
		fallthrough
	default:
		m.unclaimed[tag] = m.arrivals.PushBack(&unclaimedTag{tag, 1})
	}
}

// claim uses up a notice with tag and returns its tag, or returns zero if there is none.
func (m *mailbox) claim(tag wire.Tag) wire.Tag {
	element := m.unclaimed[tag]
	if tag == 0 {
		element = m.arrivals.Front()
	}
	if element == nil {
		return 0
	}
	entry := element.Value.(*unclaimedTag)
	if entry.count--; entry.count == 0 {
		m.arrivals.Remove(element)
		delete(m.unclaimed, entry.tag)
		m.dropped = m.dropped && len(m.unclaimed) > 0
	}
	return entry.tag
}

func (m *mailbox) addWaiter(tag wire.Tag, now instant) *waiter {
	if m.waiters == nil {
		m.waiters = map[wire.Tag]*list.List{}
	}
	waiters := m.waiters[tag]
	if waiters == nil {
		waiters = list.New()
		m.waiters[tag] = waiters
	}
	w := &waiter{tag: tag, since: now, woken: make(chan struct{})}
	w.element = waiters.PushBack(w)
	m.waiting++
	return w
}

// wake ends a wait. The waiter takes the lock before it reads its result.
func (m *mailbox) wake(w *waiter, err error) {
	waiters := m.waiters[w.tag]
	if waiters.Remove(w.element); waiters.Len() == 0 {
		delete(m.waiters, w.tag)
	}
	m.waiting--
	w.element, w.err = nil, err
	close(w.woken)
}

// failWaiters ends the waits that began at or before by, and reports whether there were any.
func (m *mailbox) failWaiters(err error, by instant) bool {
	before := m.waiting
	for _, waiters := range m.waiters {
		for waiters.Len() > 0 && waiters.Front().Value.(*waiter).since <= by {
			m.wake(waiters.Front().Value.(*waiter), err)
		}
	}
	return m.waiting < before
}

// Wait uses up a notice with tag, or with any tag if that is zero, and returns its tag.
func (l *Link) Wait(ctx context.Context, tag wire.Tag) (wire.Tag, error) {
	w, got, err := l.claimOrWait(tag)
	if w == nil {
		return got, err
	}
	select {
	case <-w.woken:
	case <-ctx.Done():
		err = ctx.Err()
	}
	l.engine.mu.Lock()
	defer l.engine.mu.Unlock()
	if w.element != nil {
		l.mailbox.wake(w, err)
	}
	if w.err != nil {
		return 0, w.err
	}
	return w.tag, nil
}

func (l *Link) claimOrWait(tag wire.Tag) (*waiter, wire.Tag, error) {
	l.engine.mu.Lock()
	defer l.engine.unlock()
	if l.closed {
		return nil, 0, ErrLinkClosed
	}
	if got := l.mailbox.claim(tag); got != 0 {
		l.sendMailboxState()
		return nil, got, nil
	}
	if l.mailbox.dropped {
		return nil, 0, errDropped
	}
	l.activate()
	return l.mailbox.addWaiter(tag, l.engine.now()), 0, nil
}
