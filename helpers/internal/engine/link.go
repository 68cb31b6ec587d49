package engine

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/wire"
)

var (
	// ErrLinkClosed ends the calls on a link that is closed.
	ErrLinkClosed = fmt.Errorf("the Link was closed: %w", efa.ErrClosed)
	// ErrDuplicate refuses a link to a session that has one.
	ErrDuplicate = errors.New("the session has a link")
)

// Link holds the paths to one peer, the transfers on them, and the peer's notices.
type Link struct {
	engine  *Engine
	session wire.SessionID // ours
	peer    wire.Address
	done    chan struct{}
	// users counts what Close must wait for: transfers, and commands for its paths.
	users sync.WaitGroup
	free  func() error // calls release once

	// paths has the paired paths, and then the crossings. The four counts are of paths.
	paths      []*path
	paired     int
	pairedDown int
	notUp      int
	busyPaths  int  // with a request or a probe in flight
	nextPath   uint // the round robin's position
	crossed    bool // addCrossings has run
	loopback   bool // it leads back to its own card, for Flush, so it never gives ErrPeerGone

	transfers []*Transfer // that are not done
	live      int         // how many of them have not been aborted
	lastStart instant     // of a transfer
	// The transfers that wait for room to post their chunks, and to post their message.
	chunkQueue, messageQueue queue
	noticesSent              uint64

	mailbox mailbox
	flow    flowControl

	isChanged, isActive bool // in Engine.changed, and in Engine.active
	checkTransfers      bool // a transfer may have lost its last path
	probeOthers         bool // a path has just failed or stalled, so the idle ones need a probe

	watchedSince instant       // when Done was first called
	sinceProbe   time.Duration // how long it has been watched since its last probe
	allDownSince instant       // zero unless every path is down
	closed       bool
	err          error // why done is closed
}

// Link makes the address handles for a peer. Both sides pair their devices alike, so
// each target has a handle for just the devices that will reach it.
func (e *Engine) Link(session wire.SessionID, peer wire.Address) (*Link, error) {
	return e.link(session, peer, e.cards)
}

func (e *Engine) link(session wire.SessionID, peer wire.Address, cards []*card) (*Link, error) {
	e.mu.Lock()
	if e.closing {
		e.mu.Unlock()
		return nil, efa.ErrClosed
	}
	e.commands.Add(1)
	defer e.commands.Done()
	e.mu.Unlock()

	l := &Link{engine: e, session: session, peer: peer, done: make(chan struct{}), paired: max(len(cards), len(peer.Endpoints))}
	l.free = sync.OnceValue(l.release)
	var err error
	for i := 0; i < l.paired && err == nil; i++ {
		p := l.addPath(cards[i%len(cards)], i%len(peer.Endpoints))
		p.dest.AH, err = p.card.pd.CreateAH(p.peerGID())
	}
	if err == nil {
		err = e.addLink(l)
	}
	if err != nil {
		return nil, errors.Join(err, l.closeHandles())
	}
	return l, nil
}

func (e *Engine) addLink(l *Link) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.closing:
		return efa.ErrClosed
	case e.links[l.peer.Session] != nil:
		return ErrDuplicate
	}
	e.links[l.peer.Session] = l
	return nil
}

func (l *Link) addPath(c *card, remote int) *path {
	endpoint := l.peer.Endpoints[remote]
	p := &path{link: l, card: c, remote: remote, dest: efa.Dest{QPN: endpoint.QPN, QKey: endpoint.QKey}}
	l.paths = append(l.paths, p)
	return p
}

// Peer returns the address that l was made for.
func (l *Link) Peer() *wire.Address { return &l.peer }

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

// Close ends the calls that use l, waits for their requests, and frees its address handles.
func (l *Link) Close() error {
	l.engine.mu.Lock()
	l.shutDown()
	l.engine.unlock()
	return l.free()
}

// shutDown fails l's waits and cancels its transfers. It does not wait for them.
func (l *Link) shutDown() {
	if l.closed {
		return
	}
	l.closed = true
	l.end(ErrLinkClosed)
	l.mailbox.failWaiters(ErrLinkClosed, l.engine.now())
	for i := len(l.transfers) - 1; i >= 0; i-- { // one that ends leaves the list
		l.transfers[i].cancel(ErrLinkClosed)
	}
}

func (l *Link) release() error {
	l.users.Wait()
	err := l.closeHandles()
	l.engine.mu.Lock()
	defer l.engine.mu.Unlock()
	delete(l.engine.links, l.peer.Session)
	return err
}

func (l *Link) closeHandles() (err error) {
	for _, p := range l.paths {
		err = errors.Join(err, p.dest.AH.Close())
	}
	return err
}

func (l *Link) end(err error) {
	if l.err == nil {
		l.err = err
		close(l.done)
	}
}

// markChanged has advance run before the lock is released.
func (l *Link) markChanged() {
	if !l.isChanged {
		l.isChanged, l.engine.changed = true, append(l.engine.changed, l)
	}
}

// activate has the timer check l for as long as needsTimer holds.
func (l *Link) activate() {
	if e := l.engine; !l.isActive {
		l.isActive, e.active = true, append(e.active, l)
		e.startTimer()
	}
}

func (l *Link) needsTimer() bool {
	return !l.closed && (l.busyPaths > 0 || l.watched() || l.flow.mustResend) || len(l.transfers) > 0
}

// advance handles l's failures, and posts what its paths have room for.
func (l *Link) advance() {
	if l.checkTransfers || l.probeOthers {
		l.handleFailures()
	}
	l.postQueued()
}

// receive handles a message that arrived on c. It drops it if l is nil or closed.
func (l *Link) receive(c *card, m *wire.Message) {
	if l == nil || l.closed {
		return
	}
	switch m.Kind {
	case wire.Notice:
		if m.Tag != 0 {
			l.mailbox.put(m.Seq, m.Tag)
			l.sendMailboxState()
		}
	case wire.MailboxFull, wire.MailboxRoom:
		l.flow.receive(m)
	case wire.CrossRequest, wire.CrossReply:
		l.receiveCrossing(c, m)
	}
}
