package ring_test

// These tests put the rings in plain memory and play the device, by byte offsets, so
// that they run on any CPU with no rdma-core.

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/hand/internal/ring"
	"github.com/efa-go/verbs/internal/work"
)

var le = binary.LittleEndian

const qpn = 5

// memory is a ring with a guard entry behind it, and its doorbell.
type memory struct {
	bytes         []byte
	doorbell      uint32
	entries, size uint32
}

func newMemory(entries, size uint32) *memory {
	return &memory{bytes: make([]byte, (entries+1)*size), entries: entries, size: size}
}

func (m *memory) entry(count uint32) []byte { return m.bytes[count%m.entries*m.size:][:m.size] }

func (m *memory) workQueue(maxBatch uint32) *verbs.EFAWQAttr {
	return &verbs.EFAWQAttr{Buffer: &m.bytes[0], EntrySize: m.size, NumEntries: m.entries, Doorbell: &m.doorbell, MaxBatch: maxBatch}
}

func newQueue(depth uint32, generation uint16) *work.Queue {
	q := work.NewQueue(qpn, depth)
	q.Pool = ring.NewIDPool(depth, generation)
	return &q
}

// completer is a CQ, and the device's end of it.
type completer struct {
	*memory
	cq       ring.CQ
	queues   work.QueueTable
	produced uint32
}

func newCompleter(t *testing.T, entries uint32, fields verbs.CreateCQWCFlags) *completer {
	m, queues := newMemory(entries, 32), work.NewQueueTable(256)
	cq, err := ring.NewCQ(&work.CQ{Fields: fields, SGID: true, Ring: &verbs.EFACQAttr{
		Buffer: &m.bytes[0], EntrySize: m.size, NumEntries: entries, Doorbell: &m.doorbell,
	}}, queues)
	require.NoError(t, err)
	return &completer{memory: m, cq: cq, queues: queues}
}

// The bits of a completion's fourth byte, but for the phase.
const (
	sendQueue   = 1 << 1
	recvQueue   = 2 << 1
	hasImm      = 1 << 3
	wasWrite    = 2 << 4
	unsolicited = 1 << 7
)

// complete writes an entry, and returns it for the rest to be filled in.
func (c *completer) complete(deviceID uint16, status, flags byte) []byte {
	e := c.entry(c.produced)
	clear(e)
	le.PutUint16(e, deviceID)
	e[2] = status
	e[3] = flags | byte(c.produced/c.entries+1)&1
	le.PutUint16(e[4:], qpn)
	c.produced++
	return e
}

func (c *completer) poll(limit int) []work.Completion {
	dst := make([]work.Completion, limit)
	n := 0
	if !c.cq.Empty() {
		n = c.cq.PollSends(dst)
	}
	return dst[:n+c.cq.Poll(dst[n:])]
}

func TestSendsGoRoundTheRingsAndComeBackWithTheirIDs(t *testing.T) {
	for _, size := range []uint32{64, 128} {
		const depth = 16
		random := rand.New(rand.NewPCG(3, uint64(size)))
		m, c, queue := newMemory(depth, size), newCompleter(t, 32, verbs.WCStandardFlags), newQueue(depth, 9)
		c.queues.Set(qpn, work.Sends, queue)
		sq, err := ring.NewSQ(m.workQueue(5))
		require.NoError(t, err)
		sq.UsePool(queue.Pool)

		var held []uint16
		ids := map[uint16]uint64{}
		for seen := uint32(0); seen < 70_000; { // past the doorbells' 16 bits
			require.EqualValues(t, depth-len(held), queue.Free())
			batch := make([]work.Send, random.IntN(int(queue.Free())+1))
			for i := range batch {
				batch[i].ID = random.Uint64()
				for word := 1; word < len(batch[i].Desc); word++ {
					batch[i].Desc[word] = batch[i].ID + uint64(word)
				}
			}
			if len(batch) > 0 {
				sq.PostRecords(batch)
				queue.Posted += uint32(len(batch))
			}
			for i := range batch {
				desc := m.entry(seen)
				want, _ := binary.Append(nil, le, batch[i].Desc[1:size/8])
				deviceID := le.Uint16(desc)
				if _, taken := ids[deviceID]; taken || desc[3] != byte(seen/depth)&1 || !bytes.Equal(want, desc[8:]) {
					t.Fatalf("request %d has an id in use, the wrong phase or the wrong body: %x", seen, desc)
				}
				held = append(held, deviceID)
				ids[deviceID] = batch[i].ID
				seen++
			}
			require.Equal(t, seen&0xffff, m.doorbell)

			random.Shuffle(len(held), func(i, j int) { held[i], held[j] = held[j], held[i] })
			want := make([]work.Completion, random.IntN(len(held)+1))
			for i := range want {
				want[i] = work.Completion{ID: ids[held[i]], QPN: qpn, Opcode: verbs.WCSend}
				flags := byte(sendQueue)
				if random.IntN(4) == 0 {
					want[i].Opcode = verbs.WCRDMAWrite
					flags = sendQueue | wasWrite
				}
				c.complete(held[i], 0, flags)
				delete(ids, held[i])
			}
			held = held[len(want):]
			if got := append(c.poll(1+random.IntN(depth)), c.poll(depth)...); !slices.Equal(want, got) {
				require.Equal(t, want, got)
			}
			require.Equal(t, c.produced&0xffff, c.doorbell)
		}
		require.Equal(t, make([]byte, size), m.bytes[depth*size:], "a store went past the ring")
	}
}

func TestReceivesAreWrittenAndRead(t *testing.T) {
	m, c, queue := newMemory(4, 16), newCompleter(t, 8, verbs.WCStandardFlags), newQueue(2, 0)
	c.queues.Set(qpn, work.Recvs, queue)
	rq, err := ring.NewRQ(m.workQueue(4))
	require.NoError(t, err)
	rq.UsePool(queue.Pool)

	queue.Posted += 2
	rq.Post([]work.Recv{
		{ID: 70, Count: 1, SGEs: [3]work.SGE{{Addr: 0x1122334455, Length: 0x100, LKey: 0xabcdef}}},
		{ID: 71, Count: 2, SGEs: [3]work.SGE{{Addr: 1, Length: 2, LKey: 3}, {Addr: 4, Length: 5, LKey: 6}}},
	})
	require.Equal(t, []byte{
		0x55, 0x44, 0x33, 0x22, 0x11, 0, 0, 0, 0, 0, 0, 1, 0xef, 0xcd, 0xab, 0xc0,
		1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 2, 0, 3, 0, 0, 0x40,
		4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 5, 0, 6, 0, 0, 0x80,
	}, m.bytes[:48])
	require.EqualValues(t, 3, m.doorbell)

	gid := work.GID{0xfe, 0x80, 15: 1}
	copy(c.complete(1, 0, recvQueue|hasImm)[6:], append([]byte{9, 0, 0xff, 0xff, 7, 0, 4, 3, 2, 1}, gid[:]...))
	copy(c.complete(0, 0, recvQueue|hasImm|wasWrite|unsolicited)[6:], []byte{1, 2, 8, 0, 7, 0, 1, 0, 0, 0, 3, 4})
	c.complete(0, 6, recvQueue)
	require.Equal(t, []work.Completion{
		{ID: 71, Opcode: verbs.WCRecv, Flags: verbs.WCWithImm, ByteLen: 9, Imm: 0x01020304, QPN: qpn, SrcQPN: 7, SrcAHN: 0xffff, SGID: gid, HasSGID: true},
		{Opcode: verbs.WCRecvRDMAWithImm, Flags: verbs.WCWithImm, ByteLen: 0x04030201, Imm: 1, QPN: qpn, SrcQPN: 7, SrcAHN: 8, Unsolicited: true},
		{ID: 70, Opcode: verbs.WCRecv, Status: verbs.WCLocLenErr, VendorErr: 6, QPN: qpn},
	}, c.poll(8))
	require.Zero(t, queue.Outstanding())

	rq.Rewind()
	rq.Post([]work.Recv{{Count: 1}})
	require.EqualValues(t, 1, m.doorbell)
}

func TestCompletionsOfADeadQPArePassedOver(t *testing.T) {
	c := newCompleter(t, 8, verbs.WCStandardFlags)
	dead, live := newQueue(4, 1), newQueue(4, 2)
	for status := range byte(2) {
		c.complete(uint16(dead.Pool.Generation), status, sendQueue)
		require.Empty(t, c.poll(1), "no QP has the number")
	}

	c.queues.Set(qpn, work.Sends, live)
	live.Posted = 1
	*live.Pool.IDs = 42
	c.complete(uint16(dead.Pool.Generation), 0, sendQueue)
	c.complete(uint16(live.Pool.Generation), 200, sendQueue)
	c.complete(uint16(dead.Pool.Generation), 200, sendQueue)
	require.Equal(t, []work.Completion{{ID: 42, QPN: qpn, Status: verbs.WCGeneralErr, VendorErr: 200}}, c.poll(4))
	require.Zero(t, live.Outstanding())
}

func TestAnArmCarriesTheCountOfEvents(t *testing.T) {
	c := newCompleter(t, 8, verbs.WCStandardFlags)
	for events := range uint32(6) {
		c.cq.Arm()
		require.Equal(t, 1<<31|events%4<<29, c.doorbell)
		c.cq.CountEvent()
	}
}

func TestUnknownLayoutsAreRefused(t *testing.T) {
	for name, spoil := range map[string]func(*verbs.EFAWQAttr){
		"entry size":  func(a *verbs.EFAWQAttr) { a.EntrySize = 96 },
		"entries":     func(a *verbs.EFAWQAttr) { a.NumEntries = 3 },
		"batch":       func(a *verbs.EFAWQAttr) { a.MaxBatch = 0 },
		"capability":  func(a *verbs.EFAWQAttr) { a.Caps = 2 },
		"no doorbell": func(a *verbs.EFAWQAttr) { a.Doorbell = nil },
	} {
		sq, rq := newMemory(4, 64).workQueue(4), newMemory(4, 16).workQueue(4)
		spoil(sq)
		spoil(rq)
		_, err := ring.NewSQ(sq)
		require.ErrorIs(t, err, errors.ErrUnsupported, name)
		_, err = ring.NewRQ(rq)
		require.ErrorIs(t, err, errors.ErrUnsupported, name)
	}
	_, err := ring.NewCQ(&work.CQ{Ring: &verbs.EFACQAttr{Buffer: new(byte), EntrySize: 16, NumEntries: 4}}, nil)
	require.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestSendsOfSeveralQPsInterleave(t *testing.T) {
	c, other := newCompleter(t, 8, verbs.WCStandardFlags), newQueue(4, 2)
	own := newQueue(4, 1)
	other.QPN = qpn + 1
	*own.Pool.IDs = 10
	*other.Pool.IDs = 20
	c.queues.Set(qpn, work.Sends, own)
	c.queues.Set(qpn+1, work.Sends, other)
	for _, q := range []*work.Queue{own, other, other, own} {
		q.Posted++
		e := c.complete(uint16(q.Pool.Generation), 0, sendQueue)
		le.PutUint16(e[4:], uint16(q.QPN))
		e[6] = byte(c.produced) // a send's entry does not define this
	}
	le.PutUint16(c.complete(uint16(own.Pool.Generation), 0, sendQueue)[4:], qpn+256) // own's slot, under another number

	got := make([]work.Completion, 8)
	require.Equal(t, []work.Completion{{ID: 10, QPN: qpn}, {ID: 20, QPN: qpn + 1}, {ID: 20, QPN: qpn + 1}, {ID: 10, QPN: qpn}},
		got[:c.cq.PollSends(got)])
	require.EqualValues(t, 4, c.doorbell)
	require.Empty(t, c.poll(8))
	require.Zero(t, own.Outstanding()+other.Outstanding())
}
