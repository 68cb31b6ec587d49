package protocol

import (
	"container/list"

	"github.com/efa-go/verbs/helpers/internal/wire"
)

// maxTags is the most different tags that wait to be taken at one end of a link.
const maxTags = 1 << 16

// notices is a link's flow control. The receiver grants credit for as many notices as it has
// room for new tags, so it never has to drop one.
type notices struct {
	queued    list.List // of *Call, whose notices have no number yet
	notifying int       // calls between Notify and End

	noticesSent uint64
	credit      uint64 // the most that noticesSent may reach
	creditAsked bool

	noticesTaken uint64
}

// Notify sends a notice for c, whose requests have ended. It then calls Notified or Fail.
func (l *Link) Notify(c *Call, tag uint64) {
	c.tag = tag
	l.notifying++
	switch {
	case l.stopped != nil:
		c.Caller.Fail(l.stopped)
	case l.queued.Len() == 0 && l.mayNotify() && l.noticesSent < l.credit:
		l.sendNotice(c)
	default:
		c.queued = l.queued.PushBack(c)
		l.askForOwedFences()
		l.sendNotices()
	}
}

// mayNotify is false while a failed write may still land, since a notice tells the peer that
// it may reuse its memory. The window keeps notices from holding up other messages.
func (l *Link) mayNotify() bool {
	return l.established && l.debts == 0 && !l.refused && len(l.pending()) < Window
}

func (l *Link) sendNotices() {
	for l.queued.Len() > 0 && l.mayNotify() && l.stopped == nil {
		if l.noticesSent >= l.credit {
			l.askForCredit()
			return
		}
		c := l.queued.Remove(l.queued.Front()).(*Call)
		c.queued = nil
		l.sendNotice(c)
	}
}

func (l *Link) sendNotice(c *Call) {
	l.noticesSent++
	c.notice = l.noticesSent
	l.sendFor(c, wire.Message{Kind: wire.Notice, Tag: c.tag, Written: l.takeWritten()})
}

func (l *Link) askForCredit() {
	if !l.creditAsked {
		l.creditAsked = true
		l.send(wire.Message{Kind: wire.CreditRequest})
	}
}

func (l *Link) grantCredit() {
	room := max(maxTags-l.driver.UnclaimedTags(), 0)
	l.send(wire.Message{Kind: wire.Credit, Count: l.noticesTaken + uint64(room)})
}

func (l *Link) handleCredit(m *wire.Message) {
	l.creditAsked = false
	l.unanswered = 0
	l.credit = m.Count
	for l.noticesSent >= l.credit && l.queued.Len() > 0 {
		c := l.queued.Remove(l.queued.Front()).(*Call)
		c.queued = nil
		c.Caller.Fail(errPeerFull)
	}
	l.sendNotices()
}

func (l *Link) handleNotice(m *wire.Message) {
	if l.stopped == nil && m.Tag != 0 {
		l.noticesTaken++
		l.driver.Noticed(m.Tag)
	}
}
