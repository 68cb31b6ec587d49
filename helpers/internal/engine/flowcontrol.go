package engine

import (
	"github.com/efa-go/verbs/helpers/internal/wire"
)

// flowControl is what the two ends of a link know of each other's mailbox.
type flowControl struct {
	peerFull bool
	peerSeq  uint64 // of the message that set peerFull

	sentFull   bool   // what our latest message said
	seq        uint64 // of that message
	sending    bool   // it is still on its way
	mustResend bool   // it failed or is out of date, and another is due at retryAt
	retryAt    instant
}

func (f *flowControl) receive(m *wire.Message) {
	if m.Seq > f.peerSeq {
		f.peerSeq, f.peerFull = m.Seq, m.Kind == wire.MailboxFull
	}
}

// sendMailboxState tells the peer whether the mailbox is full, if it may think otherwise.
// One such message is on its way at a time.
func (l *Link) sendMailboxState() {
	f, full := &l.flow, len(l.mailbox.unclaimed) >= fullMailbox
	if full == f.sentFull && !f.mustResend || f.sending || l.closed {
		return
	}
	f.seq++
	f.sentFull, f.sending, f.mustResend = full, true, false
	t := &Transfer{link: l, done: make(chan struct{}), message: wire.Message{Kind: wire.MailboxRoom, Seq: f.seq}}
	if full {
		t.message.Kind = wire.MailboxFull
	}
	t.start(nil)
}

// mailboxStateSent handles the result of sendMailboxState's message. The timer sends the next, if one is needed.
func (l *Link) mailboxStateSent(err error) {
	f := &l.flow
	f.sending, f.retryAt = false, 0
	f.mustResend = err != nil || f.sentFull != (len(l.mailbox.unclaimed) >= fullMailbox)
	if err != nil {
		f.retryAt = l.engine.now() + probeInterval
	}
	l.activate()
}
