package engine

import (
	"context"
	"errors"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/wire"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func openEngine(t *testing.T) *Engine {
	devices := []*efa.Context{efatest.Own(efa.Open(""))(t)}
	return efatest.Own(Open(devices, Config{ChunkSize: 1, MaxInFlight: 1, QueueDepth: 128, Timeout: efatest.Patience}))(t)
}

// loopback returns a link of one device to itself.
func loopback(t *testing.T) *Link {
	e := openEngine(t)
	self := wire.Address{Session: 1, Endpoints: e.Endpoints()}
	link := efatest.Must(e.Link(self.Session, self))(t)
	_, err := e.Link(self.Session, self)
	require.ErrorIs(t, err, ErrDuplicate)
	return link
}

func notify(t *testing.T, l *Link, tag wire.Tag) error {
	transfer := l.Start(efatest.Context(t), &Spec{Tag: tag}, nil)
	<-transfer.Done()
	return transfer.err
}

// A notice is sent again when its acknowledgement is lost, and mailbox states may overtake each other.
func TestRepeatedLateAndStrayMessages(t *testing.T) {
	ctx, link := efatest.Context(t), loopback(t)
	stray, endpoint := efatest.NewNode(t, efatest.Config{}), link.peer.Endpoints[0]
	to := efa.Dest{AH: efatest.Own(stray.PD.CreateAH(endpoint.GID))(t), QPN: endpoint.QPN, QKey: endpoint.QKey}
	send := func(data []byte) {
		require.NoError(t, stray.QP.PostSend(efa.Send(0, to, stray.SGE(0, copy(stray.Buf, data)))))
		stray.Next()
	}
	for i := range receiveDepth + 10 { // none of these uses up a receive for good
		send(make([]byte, []int{0, wire.MessageSize, wire.MessageSize + 1}[i%3]))
	}
	for _, m := range []wire.Message{
		{Session: 1, Seq: 100, Tag: 1}, {Session: 1, Seq: 100, Tag: 1}, {Session: 2, Seq: 101, Tag: 1},
		{Session: 1, Kind: wire.MailboxRoom, Seq: 2}, {Session: 1, Kind: wire.MailboxFull, Seq: 1},
		{Session: 1, Kind: wire.CrossRequest, Device: 200}, {Session: 1, Kind: wire.CrossReply},
		{Session: 1, Seq: 102, Tag: 2},
	} {
		send(m.Encode(new([wire.MessageSize]byte)))
	}
	efatest.Must(link.Wait(ctx, 2))(t)
	require.NoError(t, notify(t, link, 3))
	for _, want := range []wire.Tag{1, 3} {
		require.Equal(t, want, efatest.Must(link.Wait(ctx, 0))(t))
	}
}

// linked returns the two ends of a link between two Engines.
func linked(t *testing.T) (near, far *Link) {
	a, b := openEngine(t), openEngine(t)
	return efatest.Must(a.Link(1, wire.Address{Session: 2, Endpoints: b.Endpoints()}))(t),
		efatest.Must(b.Link(2, wire.Address{Session: 1, Endpoints: a.Endpoints()}))(t)
}

func TestAFullMailboxPushesBackAndRecovers(t *testing.T) {
	ctx, sent, tag := efatest.Context(t), map[wire.Tag]bool{}, wire.Tag(1)
	near, far := linked(t)
	if testing.Short() { // most of the notices have arrived already
		far.engine.mu.Lock()
		for ; tag < fullMailbox-2000; tag++ {
			far.mailbox.put(1<<40+uint64(tag), tag)
			sent[tag] = true
		}
		far.engine.unlock()
	}
	var refusal error
	for refusal == nil {
		batch := map[wire.Tag]*Transfer{}
		for ; len(batch) < 1000; tag++ {
			batch[tag] = near.Start(ctx, &Spec{Tag: tag}, nil)
		}
		for tag, transfer := range batch {
			if <-transfer.Done(); transfer.err != nil {
				refusal = transfer.err
			} else {
				sent[tag] = true
			}
		}
		require.Less(t, len(sent), 2<<16)
	}
	require.ErrorIs(t, refusal, syscall.ENOBUFS)
	require.ErrorIs(t, notify(t, near, 1), syscall.ENOBUFS)
	require.GreaterOrEqual(t, len(sent), 1<<16)

	for range len(sent) { // none that was reported as sent is lost
		tag, _ := far.Wait(ctx, 0)
		delete(sent, tag)
	}
	require.Empty(t, sent)
	require.NoError(t, notifyWhileFull(t, near, 1))
	efatest.Must(far.Wait(ctx, 1))(t)
	ended, cancel := context.WithCancel(ctx)
	cancel()
	_, err := far.Wait(ended, 0)
	require.ErrorIs(t, err, context.Canceled)
}

// notifyWhileFull tries again for as long as the peer's mailbox is said to be full.
func notifyWhileFull(t *testing.T, l *Link, tag wire.Tag) error {
	for ctx := efatest.Context(t); ; time.Sleep(time.Millisecond) {
		if err := notify(t, l, tag); !errors.Is(err, syscall.ENOBUFS) || ctx.Err() != nil {
			return err
		}
	}
}

// A program that tries again on ENOBUFS would otherwise do so for ever.
func TestASenderThatIsHeldBackLearnsThatThePeerIsGone(t *testing.T) {
	link, peer := linked(t)
	link.engine.mu.Lock()
	link.receive(nil, &wire.Message{Kind: wire.MailboxFull, Seq: 1})
	link.engine.unlock()
	require.ErrorIs(t, notify(t, link, 1), syscall.ENOBUFS)
	require.NoError(t, peer.engine.Close())
	require.ErrorIs(t, notifyWhileFull(t, link, 1), ErrPeerGone)
}

// A peer of the first release does not stop when it is asked to.
func TestAMailboxThatOverflowsSaysSoUntilItIsDrained(t *testing.T) {
	var m mailbox
	waiting := m.addWaiter(1<<40, 1)
	for i := range uint64(2*fullMailbox + 1) {
		m.put(i, wire.Tag(1+i))
	}
	require.ErrorIs(t, waiting.err, errDropped)
	require.Len(t, m.seen, 1)
	require.Zero(t, m.claim(2*fullMailbox+1))
	for range 2*fullMailbox - 1 {
		m.claim(0)
	}
	require.True(t, m.dropped)
	require.EqualValues(t, 2*fullMailbox, m.claim(0))
	require.False(t, m.dropped)
}

func TestSeenSetAgreesWithAMap(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 2))
	var set seenSet
	model := map[uint64]bool{}
	for range 5000 {
		seq := dice.Uint64N(200) - 100 // both ends of the range
		require.Equal(t, !model[seq], set.add(seq), seq)
		model[seq] = true
	}
	require.Len(t, set, 2)

	for seq := range uint64(2 * maxSeenRuns) {
		require.True(t, set.add(1000+2*seq))
	}
	require.Len(t, set, maxSeenRuns)
	require.False(t, set.add(1000))
}

// Every other notice takes a silent path, and comes only after its time-out.
func TestLateNoticesCountAfterThousandsOvertakeThem(t *testing.T) {
	const late = 50_000
	var set seenSet
	for seq := range uint64(late) {
		set.add(2*seq + 2)
	}
	for seq := range uint64(100) {
		require.True(t, set.add(2*seq+1))
	}
}
