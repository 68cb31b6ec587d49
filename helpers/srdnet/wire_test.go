package srdnet_test

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/srdnet"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// These tests speak version 1 of the wire format as wire.go's comment gives it, and share no
// code with the package.

type wireHeader struct {
	Version, Kind, Flags, Reason uint8
	MaxMessage, Port             uint16
	To, From, Offset, Limit      uint64
	GID                          efa.GID
	Instance                     uint64
}

const (
	kindOpen, kindData, kindReset  = 1, 2, 3
	flagFin, flagFinAck, flagProbe = 1, 2, 4

	wireBuffer, wireRecvs = 1024, 32
	wireWindow            = 4096
)

// wirePeer is a QP that a test drives by hand, to talk to one Endpoint.
type wirePeer struct {
	*efatest.Node
	t        *testing.T
	server   server
	dest     efa.Dest
	instance uint64 // the Endpoint's
	inbox    [][]byte
	deaf     bool // it posts no more receives
}

func newWirePeer(t *testing.T, cfg srdnet.Config) *wirePeer {
	cfg.ReadBuffer = wireWindow
	w := &wirePeer{Node: efatest.NewNode(t, efatest.Config{}), t: t}
	w.server = listen(t, cfg)
	parts := strings.Split(strings.TrimSuffix(w.server.address, ".srd:1"), "-")
	require.Equal(t, fmt.Sprintf("%x", w.GID[:]), parts[0], "both are on the first device")
	w.instance = efatest.Must(strconv.ParseUint(parts[2], 16, 64))(t)
	qpn := efatest.Must(strconv.ParseUint(parts[1], 16, 24))(t)
	w.dest = efa.Dest{AH: efatest.Own(w.PD.CreateAH(w.GID))(t), QPN: uint32(qpn), QKey: uint32(w.instance) & math.MaxInt32}
	for id := range wireRecvs {
		require.NoError(t, w.QP.PostRecv(efa.Recv(uint64(id), w.SGE(id*wireBuffer, wireBuffer))))
	}
	return w
}

func (w *wirePeer) address() string {
	return fmt.Sprintf("%x-%x-%016x.srd:1", w.GID[:], w.QP.Num(), efatest.QKey)
}

func (w *wirePeer) header(kind uint8, to, from uint64) wireHeader {
	return wireHeader{Version: 1, Kind: kind, MaxMessage: 100, Port: 7, To: to, From: from, Limit: 50, GID: w.GID, Instance: efatest.QKey}
}

// poll reports whether the next completion is a send's.
func (w *wirePeer) poll() bool {
	wc := w.Complete(1)[0]
	if wc.IsRecv() && !w.deaf {
		at := int(wc.ID) * wireBuffer
		w.inbox = append(w.inbox, []byte(string(w.Buf[at:][:wc.ByteLen])))
		require.NoError(w.t, w.QP.PostRecv(efa.Recv(wc.ID, w.SGE(at, wireBuffer))))
	}
	return !wc.IsRecv()
}

func (w *wirePeer) sendBytes(message []byte) {
	const at = wireRecvs * wireBuffer
	require.NoError(w.t, w.QP.PostSend(efa.Send(0, w.dest, w.SGE(at, copy(w.Buf[at:], message)))))
	for sent := false; !sent; {
		sent = w.poll()
	}
}

func (w *wirePeer) send(h wireHeader, payload string) {
	w.sendBytes(append(efatest.Must(binary.Append(nil, binary.BigEndian, h))(w.t), payload...))
}

// next returns the first message that match accepts, and drops those before it.
func (w *wirePeer) next(match func(wireHeader) bool) (h wireHeader, payload string) {
	for {
		for len(w.inbox) == 0 {
			w.poll()
		}
		message := w.inbox[0]
		w.inbox = w.inbox[1:]
		if n := efatest.Must(binary.Decode(message, binary.BigEndian, &h))(w.t); match(h) {
			return h, string(message[n:])
		}
	}
}

func anyMessage(wireHeader) bool { return true }
func isReset(h wireHeader) bool  { return h.Kind == kindReset }

// open returns the accepted connection, and the header for data on it.
func (w *wirePeer) open() (stream, wireHeader) {
	id := rand.Uint64() | 1
	w.send(w.header(kindOpen, w.instance, id), "")
	answer, _ := w.next(func(h wireHeader) bool { return h.To == id })
	return w.server.accept(w.t), w.header(kindData, answer.From, id)
}

func (h wireHeader) at(offset uint64, flags uint8) wireHeader {
	h.Offset = offset
	h.Flags = flags
	return h
}

func TestTheWireFormatIsAsDocumented(t *testing.T) {
	w := newWirePeer(t, srdnet.Config{})
	c, data := w.open()
	require.Equal(t, fmt.Sprintf("%x-%x-0000000000001234.srd:7", w.GID[:], w.QP.Num()), c.RemoteAddr().String())
	want := wireHeader{
		Version: 1, Kind: kindData, MaxMessage: uint16(efatest.Must(w.Dev.QueryPort(1))(t).MaxMsgSize), Port: 1,
		To: data.From, From: data.To, Limit: wireWindow, GID: w.GID, Instance: w.instance,
	}
	expect := func(want wireHeader, payload string) {
		t.Helper()
		h, got := w.next(anyMessage)
		require.Equal(t, want, h)
		require.Equal(t, payload, got)
	}
	w.send(data.at(0, flagProbe), "")
	expect(want, "")

	// It keeps to our longest message, which leaves 36 bytes, and to our limit of 50.
	text := strings.Repeat("0123456789", 6)
	require.NoError(t, write(c, []byte(text[:30])))
	expect(want, text[:30])
	written := start(func() error { return write(c, []byte(text)) })
	expect(want.at(30, 0), text[:20])
	data.Limit = 86
	w.send(data, "")
	expect(want.at(50, 0), text[20:56])
	data.Limit = 1000
	w.send(data, "")
	expect(want.at(86, 0), text[56:])
	require.NoError(t, written())

	w.send(data, strings.Repeat("x", wireWindow/4))
	efatest.Must(io.ReadFull(c, make([]byte, wireWindow/4)))(t)
	want.Limit += wireWindow / 4
	expect(want.at(90, 0), "")

	require.NoError(t, c.CloseWrite())
	expect(want.at(90, flagFin), "")
	w.send(data.at(wireWindow/4, flagFin|flagFinAck), "")
	expect(want.at(90, flagFin|flagFinAck), "")
	require.Equal(t, io.EOF, readError(c))
}

func TestEarlyRepeatedAndOverlappingMessagesMakeOneStream(t *testing.T) {
	w := newWirePeer(t, srdnet.Config{})
	c, data := w.open()
	w.send(w.header(kindOpen, w.instance, data.From), "") // a repeat, which opens nothing
	w.send(data.at(10, flagFin), "")
	w.send(data.at(6, 0), "6789")
	w.send(data.at(6, 0), "6789")
	w.send(data.at(0, 0), "012")
	got := make([]byte, 10)
	require.Equal(t, "012", string(got[:efatest.Must(c.Read(got))(t)]))
	w.send(data.at(0, 0), "012")
	w.send(data.at(1, 0), "1234567")
	require.Equal(t, "3456789", string(efatest.Must(io.ReadAll(c))(t)))

	c, data = w.open()
	w.send(data, "the second")
	require.Equal(t, "the second", string(got[:efatest.Must(c.Read(got))(t)]))
}

// sync returns once the Endpoint has handled all that was sent before.
func (w *wirePeer) sync() {
	id := rand.Uint64() | 1
	w.send(w.header(kindData, 9, id), "")
	w.next(func(h wireHeader) bool { return h.To == id })
}

// requireNoneWaits requires that the next connection is the first that Accept returns.
func (w *wirePeer) requireNoneWaits() {
	w.sync()
	c, data := w.open()
	w.send(data.at(0, flagFin), "alive")
	require.Equal(w.t, "alive", string(efatest.Must(io.ReadAll(c))(w.t)))
}

func TestALateRepeatOfAnOpenMakesNoConnection(t *testing.T) {
	w := newWirePeer(t, srdnet.Config{Backlog: 1})
	repeat := func(id uint64, reason uint8) {
		w.send(w.header(kindOpen, w.instance, id), "")
		answer, _ := w.next(func(h wireHeader) bool { return h.To == id })
		require.Equal(t, [2]uint8{kindReset, reason}, [2]uint8{answer.Kind, answer.Reason})
		w.requireNoneWaits()
	}
	c, data := w.open()
	w.send(w.header(kindReset, data.To, data.From), "")
	requireOpError(t, readError(c), "read", syscall.ECONNRESET)
	repeat(data.From, 0)

	require.NoError(t, w.server.listener.Close())
	w.send(w.header(kindOpen, w.instance, 5), "")
	w.next(isReset)
	w.server.listener = efatest.Own(w.server.Listen())(t)
	repeat(5, 1)
}

func TestAConnectionThatDiesBeforeAcceptIsDroppedUnlessItHasBytes(t *testing.T) {
	w := newWirePeer(t, srdnet.Config{Backlog: 1, MaxConns: 2})
	openAndLeave := func(id uint64, text string) {
		w.send(w.header(kindOpen, w.instance, id), "")
		answer, _ := w.next(func(h wireHeader) bool { return h.To == id })
		require.EqualValues(t, kindData, answer.Kind)
		w.send(w.header(kindData, answer.From, id), text)
		w.send(w.header(kindReset, answer.From, id), "")
		w.sync()
	}
	for id := range uint64(3) {
		openAndLeave(id+1, "")
	}
	w.requireNoneWaits()

	openAndLeave(4, "last words")
	got, err := io.ReadAll(w.server.accept(t))
	require.Equal(t, "last words", string(got))
	requireOpError(t, err, "read", syscall.ECONNRESET)
}

// The Endpoint finds the reset in its CQ ahead of the bytes.
func TestAResetDoesNotCutOffBytesThatTheCardHas(t *testing.T) {
	w := newWirePeer(t, srdnet.Config{})
	c, data := w.open()
	const messages = 100 // more than one poll takes
	resume := srdnet.Freeze(w.server.Endpoint)
	w.send(w.header(kindReset, data.To, data.From), "")
	for i := range uint64(messages) {
		w.send(data.at(i, 0), "x")
	}
	w.send(data.at(messages, flagFin), "")
	resume()
	require.Len(t, efatest.Must(io.ReadAll(c))(t), messages)
}

func TestAMessageThatBreaksTheRulesResetsOnlyItsConnection(t *testing.T) {
	w := newWirePeer(t, srdnet.Config{})
	a, b := connect(t, open(t, srdnet.Config{}), w.server)
	for name, misbehave := range map[string]func(wireHeader){
		"past the window": func(h wireHeader) { w.send(h.at(wireWindow, 0), "x") },
		"offset wraps":    func(h wireHeader) { w.send(h.at(math.MaxUint64, 0), "xx") },
		"past the end":    func(h wireHeader) { w.send(h.at(5, flagFin), ""); w.send(h.at(5, 0), "x") },
		"two ends":        func(h wireHeader) { w.send(h.at(5, flagFin), ""); w.send(h.at(4, flagFin), "") },
		"too many gaps": func(h wireHeader) {
			for i := range uint64(1025) {
				w.send(h.at(2*i+1, 0), "x")
			}
		},
	} {
		c, data := w.open()
		misbehave(data)
		requireOpError(t, readError(c), "read", syscall.ECONNRESET)
		reset, _ := w.next(isReset)
		require.Equal(t, [2]uint64{data.From, data.To}, [2]uint64{reset.To, reset.From}, name)
		transfer(t, a, b, 10_000)
	}
}

func TestMalformedAndStrayMessagesDoNoHarm(t *testing.T) {
	w := newWirePeer(t, srdnet.Config{})
	a, b := connect(t, open(t, srdnet.Config{}), w.server)
	c, data := w.open()
	for _, change := range []func(*wireHeader){
		func(h *wireHeader) { h.Version = 2 },
		func(h *wireHeader) { h.Kind = 4 },
		func(h *wireHeader) { h.MaxMessage = 64 },
		func(h *wireHeader) { h.From = 0 },
		func(h *wireHeader) { h.From++ },
		func(h *wireHeader) {
			h.Kind = kindReset
			h.From++
		},
	} {
		h := data
		change(&h)
		w.send(h, "wrong")
	}
	for size := range 200 {
		w.sendBytes(efatest.Pattern(byte(size), size))
	}
	w.send(data.at(0, flagFin), "right")
	require.Equal(t, "right", string(efatest.Must(io.ReadAll(c))(t)))
	transfer(t, a, b, 10_000)
}

// The sender knows the qkey, so this holds even on a device that does not check it.
func TestTrafficForAnotherEndpointOrVersionIsReset(t *testing.T) {
	w := newWirePeer(t, srdnet.Config{})
	newer := w.header(kindOpen, w.instance, 3)
	newer.Version = 2
	newer.MaxMessage = 0
	for reason, h := range map[uint8]wireHeader{0: w.header(kindData, 9, 1), 4: w.header(kindOpen, w.instance+1<<32, 2), 5: newer} {
		w.send(h, "")
		reset, _ := w.next(anyMessage)
		require.Equal(t, []uint64{1, kindReset, uint64(reason), h.From, h.To},
			[]uint64{uint64(reset.Version), uint64(reset.Kind), uint64(reset.Reason), reset.To, reset.From})
	}
}

func TestADialSaysWhyAnotherReleaseRefusedIt(t *testing.T) {
	w := newWirePeer(t, srdnet.Config{})
	seen := map[uint64]bool{}
	for reason, cause := range map[uint8]string{4: "a new address", 5: "does not speak version 1", 200: "reason 200"} {
		dialed := start(func() error {
			_, err := w.server.DialContext(t.Context(), "srd", w.address())
			return err
		})
		h, _ := w.next(func(h wireHeader) bool { return !seen[h.From] })
		seen[h.From] = true
		require.Equal(t, []uint64{kindOpen, efatest.QKey, wireWindow}, []uint64{uint64(h.Kind), h.To, h.Limit})
		w.send(wireHeader{Version: 2, Kind: kindReset, Reason: reason, To: h.From}, "")
		err := dialed()
		requireOpError(t, err, "dial", syscall.ECONNREFUSED)
		require.ErrorContains(t, err, cause)
	}
}

func TestAPeerCannotKeepAClosedConnectionForEver(t *testing.T) {
	t.Parallel()
	w := newWirePeer(t, srdnet.Config{Timeout: time.Second, MaxConns: 2})
	c, data := w.open()
	require.NoError(t, c.Close())
	var again net.Conn
	eventually(t, "the connection still counts", func() bool {
		w.send(data, "") // alive, but it never acknowledges the end
		again, _ = w.server.DialContext(t.Context(), "srd", w.server.address)
		return again != nil
	})
}

func TestASendThatAlwaysFailsEndsAConnectionWhosePeerIsHeard(t *testing.T) {
	t.Parallel()
	if efatest.Release(t) < 32 {
		t.Skip("needs rdma-core 32") // for a send to give up on a peer with no receive
	}
	efatest.Fabric(t)
	w := newWirePeer(t, srdnet.Config{Timeout: time.Second})
	c, data := w.open()
	w.deaf = true
	for range wireRecvs + 1 {
		require.NoError(t, write(c, []byte("x")))
	}
	var err error
	eventually(t, "the connection lives on with a gap", func() bool {
		w.send(data, "")
		err = write(c, nil)
		return err != nil
	})
	requireOpError(t, err, "write", syscall.ETIMEDOUT)
	require.ErrorContains(t, err, "no receive posted")
}
