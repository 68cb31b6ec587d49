package helpers

import (
	"context"
	"encoding/binary"
	"fmt"
	"sync"
	"time"

	"github.com/efa-go/verbs/efa"
)

// Tag is the number by which [Link.Wait] knows a notice. Programs choose their own.
// Zero stands for no notice.
type Tag uint64

// notice is the message that Notify sends. With no Tag it is a probe, which only asks
// whether the peer is there.
type notice struct {
	Version uint8
	Session sessionID // the sender's
	Seq     uint64    // counts the link's notices from 1, so that a repeat is known
	Tag     Tag
}

const (
	noticeSize = 25
	// probeInterval is how long Wait sleeps between probes.
	probeInterval = 500 * time.Millisecond
)

func (n notice) encode() []byte {
	message, _ := binary.Append(nil, binary.BigEndian, n) // it fails only for a type of no fixed size
	return message
}

func decodeNotice(message []byte) (n notice, ok bool) {
	size, err := binary.Decode(message, binary.BigEndian, &n)
	return n, err == nil && size == len(message) && n.Version == recordVersion
}

// Notify wakes one Wait for tag at the peer, now or later. It returns nil once the
// peer's device has the notice, which then counts exactly once, however many paths it
// had to try. After an error it counts once or not at all. It can be lost only if, while
// it is on its way, 65,536 later notices of l are on theirs too, or have failed.
//
// A notice vouches for the transfers that returned before it was sent, and for no
// others. Notices keep no order among themselves.
func (l *Link) Notify(ctx context.Context, tag Tag) error {
	const op = "notify"
	if err := l.checkTag(ctx, op, tag); err != nil {
		return err
	}
	if err := l.send(ctx, notice{Seq: l.sent.Add(1), Tag: tag}); err != nil {
		return fmt.Errorf("efa: %s tag %d: %w", op, tag, err)
	}
	return nil
}

func (l *Link) checkTag(ctx context.Context, op string, tag Tag) error {
	if tag == 0 {
		return invalid(op, "tag 0 stands for no notice; choose another")
	}
	return l.check(ctx, op)
}

func (l *Link) send(ctx context.Context, n notice) error {
	n.Version, n.Session = recordVersion, l.session
	message := n.encode()
	return l.run(ctx, &job{op: efa.OpSend, schedule: newSchedule(1, 1), request: func(p *path, _ Range) (efa.SendWR, error) {
		return efa.SendWR{Op: efa.OpSend, Flags: efa.SendSignaled, Dest: p.peer.Dest, Inline: message}, nil
	}})
}

// Wait returns once the peer has sent tag, by Notify or with a transfer, and uses that
// notice up. Notices that come first are kept, for up to 65,536 different tags.
//
// It fails if the peer's process or Transport is gone, or no path reaches it, which it
// checks twice a second. It cannot tell that a live peer has given up: bound it with ctx.
// A failed Wait uses up no notice.
func (l *Link) Wait(ctx context.Context, tag Tag) error {
	const op = "wait for notice"
	if err := l.checkTag(ctx, op, tag); err != nil {
		return err
	}
	changed, err := l.mailbox.claim(tag)
	if changed != nil {
		err = l.await(ctx, tag, changed)
	}
	if err != nil {
		return fmt.Errorf("efa: wait for tag %d: %w", tag, err)
	}
	return nil
}

func (l *Link) await(ctx context.Context, tag Tag, changed <-chan struct{}) (err error) {
	watch, stop := context.WithCancel(ctx)
	ended := make(chan error, 1)
	var watcher sync.WaitGroup
	watcher.Go(func() { ended <- l.watchPeer(watch) })
	defer watcher.Wait()
	defer stop()

	for changed != nil {
		var cause error
		select {
		case <-changed:
		case cause = <-ended:
		}
		if changed, err = l.mailbox.claim(tag); changed != nil && cause != nil {
			return cause
		}
	}
	return err
}

// watchPeer returns when ctx ends, l closes or two probes in a row fail. The pause
// between the two lets a notice through that the peer sent just before it went.
func (l *Link) watchPeer(ctx context.Context) error {
	for failedBefore := false; ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-l.life.Done():
			return errLinkClosed
		case <-time.After(probeInterval):
		}
		err := l.send(ctx, notice{})
		if err != nil && failedBefore && ctx.Err() == nil {
			return fmt.Errorf("the peer is gone or out of reach: %w", err)
		}
		failedBefore = err != nil
	}
}

// deliver is called by the listeners. A notice for a link that is closed is dropped.
func (t *Transport) deliver(n notice) {
	t.mu.Lock()
	link := t.links[n.Session]
	t.mu.Unlock()
	if link != nil && n.Tag != 0 {
		link.mailbox.put(n.Seq, n.Tag)
	}
}
