package engine

import (
	"container/list"
	"context"
)

// mailbox holds a link's notices until they are claimed, and the calls that wait for one.
// The tag zero stands for any.
type mailbox struct {
	unclaimed map[uint64]*list.Element
	arrivals  list.List // of *unclaimedTag, by first arrival

	waiters map[uint64]*list.List // of *waiter
	waiting int
}

type unclaimedTag struct {
	tag   uint64
	count int
}

type waiter struct {
	tag     uint64 // the one that it waits for; once woken, the one that it got
	since   instant
	element *list.Element // nil once it has a result
	err     error
	woken   chan struct{}
}

// put gives a notice to a waiter, or keeps it.
func (m *mailbox) put(tag uint64) {
	for _, key := range [...]uint64{tag, 0} {
		if waiters := m.waiters[key]; waiters != nil {
			w := waiters.Front().Value.(*waiter)
			m.wake(w, nil)
			w.tag = tag
			return
		}
	}
	if element := m.unclaimed[tag]; element != nil {
		element.Value.(*unclaimedTag).count++
		return
	}
	if m.unclaimed == nil {
		m.unclaimed = map[uint64]*list.Element{}
	}
	m.unclaimed[tag] = m.arrivals.PushBack(&unclaimedTag{tag, 1})
}

// claim uses up a notice with tag and returns its tag, or returns zero if there is none.
func (m *mailbox) claim(tag uint64) uint64 {
	element := m.unclaimed[tag]
	if tag == 0 {
		element = m.arrivals.Front()
	}
	if element == nil {
		return 0
	}
	entry := element.Value.(*unclaimedTag)
	entry.count--
	if entry.count == 0 {
		m.arrivals.Remove(element)
		delete(m.unclaimed, entry.tag)
	}
	return entry.tag
}

func (m *mailbox) addWaiter(tag uint64, now instant) *waiter {
	if m.waiters == nil {
		m.waiters = map[uint64]*list.List{}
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
	waiters.Remove(w.element)
	if waiters.Len() == 0 {
		delete(m.waiters, w.tag)
	}
	m.waiting--
	w.element = nil
	w.err = err
	close(w.woken)
}

// failWaiters ends the waits that began at or before by.
func (m *mailbox) failWaiters(err error, by instant) {
	for _, waiters := range m.waiters {
		for waiters.Len() > 0 && waiters.Front().Value.(*waiter).since <= by {
			m.wake(waiters.Front().Value.(*waiter), err)
		}
	}
}

// waitsSince reports whether some wait began at or before by.
func (m *mailbox) waitsSince(by instant) bool {
	for _, waiters := range m.waiters {
		if waiters.Front().Value.(*waiter).since <= by {
			return true
		}
	}
	return false
}

// Wait uses up a notice with tag, or with any tag if that is zero, and returns its tag.
func (l *Link) Wait(ctx context.Context, tag uint64) (uint64, error) {
	e := l.engine
	got, err := l.take(ctx, tag)
	if err != nil {
		return 0, err
	}
	if err := e.flushGPUs(); err != nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		l.mailbox.put(got) // a failed Wait uses up no notice
		return 0, err
	}
	return got, nil
}

func (l *Link) take(ctx context.Context, tag uint64) (uint64, error) {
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
	return w.tag, w.err
}

func (l *Link) claimOrWait(tag uint64) (*waiter, uint64, error) {
	l.engine.mu.Lock()
	defer l.engine.mu.Unlock()
	if l.closed {
		return nil, 0, errLinkClosed
	}
	if got := l.mailbox.claim(tag); got != 0 {
		return nil, got, nil
	}
	if l.peerClosed != nil {
		return nil, 0, l.peerClosed
	}
	l.activate()
	return l.mailbox.addWaiter(tag, l.engine.now()), 0, nil
}
