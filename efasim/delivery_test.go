//go:build linux && cgo

package efasim_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim"
)

const noAH = 0xffff

func TestSendBetweenProfiles(t *testing.T) {
	for _, c := range [][2]int{{devA, devB}, {devA, devA}, {devC5n, devA}, {devP5, devP4d}, {devP5en, devC5n}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			a, b := newNode(t, c[0]), newNode(t, c[1])
			toB, toA := a.resolve(b), b.resolve(a)
			b.recv(1, b.sge(0, 100), b.sge(200, 9000))
			a.post(send(1<<40+2, toB, a.sge(0, 28), a.sge(1000, 8900)).withImm(0xa1b2c3d4))

			sent, got := a.ok(1<<40+2), b.ok(1)
			assert.Equal(t, verbs.WCSend, sent.Opcode)
			assert.Equal(t, slices.Concat(a.mem[:28], a.mem[1000:9900]), slices.Concat(b.mem[:100], b.mem[200:9028]))
			assert.Equal(t, verbs.WCRecv, got.Opcode)
			assert.Equal(t, verbs.WCWithImm, got.WCFlags)
			assert.Equal(t, []uint32{8928, 0xa1b2c3d4, a.qp.QPNum, b.qp.QPNum, uint32(ahNumber(t, toA.ah))},
				[]uint32{got.ByteLen, *got.ImmData(), got.SrcQP, got.QPNum, uint32(got.SLID)})
		})
	}
}

func TestEmptyAndInlineSends(t *testing.T) {
	a, b := newNode(t, devA), newNode(t, devB)
	toB := a.resolve(b)
	b.recv(1, b.sge(0, 64))
	a.post(send(2, toB))
	got := b.ok(1)
	assert.Zero(t, got.ByteLen)
	assert.Zero(t, got.WCFlags)
	assert.EqualValues(t, noAH, got.SLID)

	text := []byte(strings.Repeat("in", 16))
	a.post(send(3, toB).inlining(text))
	clear(text)
	b.recv(4, b.sge(0, 64))
	assert.Equal(t, strings.Repeat("in", 16), string(b.mem[:b.ok(4).ByteLen]))
}

func TestReadAndWriteMoveExactlyTheirRange(t *testing.T) {
	for name, op := range map[string]func(uint64, dest, remote, ...verbs.SGE) request{"read": read, "write": write} {
		t.Run(name, func(t *testing.T) {
			opcode := verbs.WCSend // libefa's word for a read
			if name == "write" {
				needs(t, releaseWrite)
				opcode = verbs.WCRDMAWrite
			}
			a, b, toB := pair(t)
			for _, size := range []int{0, 1, 20000, 256<<10 + 1, 700001, 700002, 700003, 1 << 20} {
				local, far := a.register(size+10, a.access()), b.register(size+10, b.access())
				wantLocal, wantFar := bytes.Clone(local.mem), bytes.Clone(far.mem)
				if name == "write" {
					copy(wantFar[7:], local.mem[3:][:size])
				} else {
					copy(wantLocal[3:], far.mem[7:][:size])
				}
				a.post(op(1, toB, far.at(7), local.sge(3, size)))
				assert.Equal(t, opcode, a.ok(1).Opcode)
				assert.True(t, bytes.Equal(wantLocal, local.mem) && bytes.Equal(wantFar, far.mem), "%d bytes", size)
			}
			assert.Empty(t, b.poll())
		})
	}
}

func TestWriteWithImmediateTakesAReceive(t *testing.T) {
	needs(t, releaseWrite)
	a, b, toB := pair(t)
	src, dst, inbox := a.register(600000, 0), b.register(600000, b.access()), bytes.Clone(b.mem)
	a.post(write(1, toB, dst.at(0), src.sge(0, 600000)).withImm(9))
	drain()
	assert.Empty(t, a.poll())
	b.recv(2, b.sge(0, 8))

	got := b.ok(2)
	assert.True(t, bytes.Equal(src.mem, dst.mem))
	assert.Equal(t, verbs.WCRecvRDMAWithImm, got.Opcode)
	assert.Equal(t, []uint32{600000, 9}, []uint32{got.ByteLen, *got.ImmData()})
	assert.Equal(t, inbox, b.mem)
	a.ok(1)
}

func TestDatagrams(t *testing.T) {
	a, b, toB := pair(t, ud)
	before := bytes.Clone(b.mem)
	b.recv(1, b.sge(0, 30), b.sge(100, 100))
	a.post(send(2, toB, a.sge(0, 50)).withImm(5))
	a.ok(2)
	got := b.ok(1)
	assert.EqualValues(t, 90, got.ByteLen)
	assert.Equal(t, verbs.WCWithImm, got.WCFlags)
	assert.Equal(t, slices.Concat(before[:110], a.mem[:50], before[160:]), b.mem)

	b.recv(3, b.sge(0, 89))
	a.post(send(4, toB, a.sge(0, 50)))
	a.ok(4)
	b.ends(3, efasim.TooLong)
}

func TestDatagramsAreLostInSilence(t *testing.T) {
	f := fabric(t)
	a, b, toB := pair(t, ud)
	post := func(to dest) int {
		a.post(send(1, to, a.sge(0, 8)))
		a.ok(1)
		return len(b.poll())
	}
	assert.Zero(t, post(toB), "no receive")
	b.recv(2, b.sge(0, 64))
	assert.Zero(t, post(dest{toB.ah, toB.qpn, testQKey + 1}), "wrong qkey")
	require.NoError(t, f.CutLink(b.name))
	assert.Zero(t, post(toB), "cut link")
	require.NoError(t, f.HealLink(b.name))
	require.NoError(t, f.DropUD(a.name, 2))
	assert.Equal(t, []int{0, 0, 1}, []int{post(toB), post(toB), post(toB)})
}

func TestASendWaitsForAReceive(t *testing.T) {
	a, b, toB := pair(t)
	a.post(send(1, toB, a.sge(0, 64)), read(2, toB, b.at(100), a.sge(100, 8)))
	a.ok(2) // is not held up
	drain()
	assert.Empty(t, a.poll())
	b.recv(3, b.sge(0, 64))
	a.ok(1)
	b.ok(3)
	assert.Equal(t, a.mem[:64], b.mem[:64])
}

func TestSQDHoldsNewRequests(t *testing.T) {
	f := paused(t)
	a, b, toB := pair(t)
	a.post(read(1, toB, b.at(0), a.sge(0, 8)))
	require.NoError(t, a.move(verbs.QPStateSQD, 0))
	assert.EqualValues(t, 1, a.query().SQDraining)
	a.post(read(2, toB, b.at(0), a.sge(0, 8)))
	f.Drain()
	assert.Equal(t, []uint64{1}, ids(a.poll()))
	assert.Zero(t, a.query().SQDraining)
	require.NoError(t, a.move(verbs.QPStateRTS, 0))
	f.Drain()
	assert.Equal(t, []uint64{2}, ids(a.poll()))
}

// orders posts 64 sends at once, and returns the order of their arrivals and of their completions.
func orders(t *testing.T) (arrivals, completions []uint64) {
	f := paused(t)
	a, b, toB := pair(t)
	for _, id := range count(64) {
		b.recv(id, b.sge(0, 8))
		a.post(send(id, toB).withImm(uint32(id)))
	}
	require.Empty(t, a.poll())
	require.Equal(t, 64, f.Drain())
	for _, wc := range b.poll() {
		arrivals = append(arrivals, uint64(*wc.ImmData()))
	}
	return arrivals, ids(a.poll())
}

func TestDeliveryAndCompletionsAreShuffled(t *testing.T) {
	arrivals, completions := orders(t)
	assert.ElementsMatch(t, count(64), arrivals)
	assert.ElementsMatch(t, count(64), completions)
	assert.NotEqual(t, count(64), arrivals)
	assert.NotEqual(t, count(64), completions)
	assert.NotEqual(t, arrivals, completions)
}

func TestTheSeedDecidesTheOrder(t *testing.T) {
	if inChild() {
		fmt.Println(orders(t))
		return
	}
	run := func(cfg efasim.Config) string {
		_, env := detached(t, cfg)
		line, _, _ := strings.Cut(string(must(self(t, "test", env).Output())), "\n")
		return line
	}
	first := run(efasim.Config{Seed: 7})
	assert.NotEqual(t, first, run(efasim.Config{Seed: 8}))
	t.Setenv("EFASIM_SEED", " 7 ")
	assert.Equal(t, first, run(efasim.Config{}))
	assert.Equal(t, fmt.Sprint(count(64), count(64)), run(efasim.Config{InOrder: true}))
}

func TestInOrderHoldsBehindAWaitingSend(t *testing.T) {
	if ranInChild(t, efasim.Config{InOrder: true}) {
		return
	}
	a, b, toB := pair(t)
	a.post(send(1, toB), read(2, toB, b.at(0), a.sge(0, 8)), send(3, toB))
	drain()
	assert.Empty(t, a.poll())
	b.recv(0, b.sge(0, 8))
	a.ok(1)
	a.ok(2)
	b.recv(0, b.sge(0, 8))
	a.ok(3)
}

// Past 65536 requests every ring has wrapped, and so have the doorbells.
func TestEachMessageArrivesOnceAcrossWraps(t *testing.T) {
	const batch, rounds = 64, 1100
	f := paused(t)
	a, b := newNode(t, devP5), newNode(t, devC5n)
	toB, seen := a.resolve(b), make([]bool, batch*rounds)
	requests := make([]request, batch)
	for round := range rounds {
		for i := range requests {
			b.recv(0, b.sge(0, 8))
			requests[i] = send(0, toB).withImm(uint32(round*batch + i))
		}
		a.post(requests...)
		require.Equal(t, batch, f.Drain())
		require.Len(t, a.poll(), batch)
		for _, wc := range b.poll() {
			seen[*wc.ImmData()] = wc.Status == verbs.WCSuccess
		}
	}
	assert.Equal(t, -1, slices.Index(seen, false))
}

func TestAFullCQLosesCompletions(t *testing.T) {
	needs(t, releaseEvents)
	f, h := paused(t), newHost(t, devA)
	a := h.newNode(on(h.newCQ(4, nil)))
	r := read(1, a.resolve(a), a.at(0), a.sge(8, 8))
	a.post(r, r, r, r)
	f.Drain()
	require.Len(t, a.poll(), 4)
	a.post(r, r, r, r, r)
	assert.Empty(t, must(f.Overflows()))
	require.Equal(t, 5, f.Drain())
	assert.Less(t, len(a.poll()), 5)
	overflows := must(f.Overflows())
	require.Len(t, overflows, 1)
	assert.Regexp(t, `CQ \d+ on efa_0, .* may have lost .* than its 4 entries`, overflows[0].String())
	assert.Empty(t, must(f.Overflows()), "each is reported once")
}

func TestACQThatKeepsUpDoesNotOverflow(t *testing.T) {
	f, h := paused(t), newHost(t, devA)
	a := h.newNode(on(h.newCQ(4, nil)))
	r := read(1, a.resolve(a), a.at(0), a.sge(8, 8))
	for range 40 {
		a.post(r, r, r, r)
		f.Drain()
		require.Len(t, a.poll(), 4)
	}
	assert.Empty(t, must(f.Overflows()))
}

func TestSubCQsEachHaveTheFullDepth(t *testing.T) {
	f, h := paused(t), newHost(t, devC5n)
	a := h.newNode(on(h.newCQ(4, nil)))
	to := a.resolve(a)
	for _, id := range count(4) {
		a.recv(id, a.sge(0, 8))
		a.post(send(4+id, to))
	}
	f.Drain()
	assert.ElementsMatch(t, count(8), ids(a.poll()))
}

func TestAQPWorksAfterAReset(t *testing.T) {
	a, b, toB := pair(t)
	for range a.granted.MaxSendWR + 3 { // into the second lap, whose phase libefa keeps
		works(a, b, toB)
	}
	b.recv(1, b.sge(0, 8)) // is dropped
	for _, n := range []*node{a, b} {
		require.NoError(t, n.move(verbs.QPStateReset, 0))
		n.moveTo(verbs.QPStateRTS, -1)
	}
	for range a.granted.MaxSendWR + 3 {
		works(a, b, toB)
	}
}
