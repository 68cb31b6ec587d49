package efa_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
)

// A QP sends a message to itself. Between two hosts, helpers.Connect gives the peer.
func Example() {
	dev := must(efa.Open("")) // the first EFA device
	defer dev.Close()
	pd := must(dev.AllocPD())
	defer pd.Close()
	inbox := must(pd.RegMR(make([]byte, 4096), efa.AccessLocalWrite))
	defer inbox.Close() // after the QP, whose receives would keep it open
	outbox := must(pd.RegMR([]byte("hello"), 0))
	defer outbox.Close()
	cq := must(dev.CreateCQ(efa.CQConfig{}))
	defer cq.Close()
	qp := must(pd.CreateQP(efa.QPConfig{SendCQ: cq, RecvCQ: cq}))
	defer qp.Close()
	check(qp.Prepare(efa.PrepareConfig{}))

	peer := must(must(helpers.LocalEndpointInfo(qp)).Peer(pd))
	defer peer.Close()

	check(qp.PostRecv(efa.Recv(1, inbox.All())))
	check(qp.PostSend(efa.Send(2, peer.Dest, outbox.All())))

	wcs := make([]efa.WC, 16)
	for pending := 2; pending > 0; { // the send and the receive, in either order
		n := must(cq.Wait(context.Background(), wcs))
		for _, wc := range wcs[:n] {
			check(wc.Err())
			if wc.IsRecv() {
				fmt.Printf("received %q\n", inbox.Bytes()[:wc.ByteLen])
			}
		}
		pending -= n
	}
	// Output: received "hello"
}

func ExampleWrite() {
	a, b := newHosts(efa.QPConfig{})
	defer a.Close()
	defer b.Close()

	// The target registers memory, and sends its Remote to the writer.
	window := must(b.pd.RegMR(make([]byte, 8), efa.AccessLocalWrite|efa.AccessRemoteWrite))
	defer window.Close()
	remote := window.Remote()
	check(b.qp.PostRecv(efa.Recv(1, b.inbox.All()))) // for the immediate

	data := must(a.pd.RegMR([]byte("weights"), 0))
	defer data.Close()
	check(a.qp.PostSend(efa.Write(2, a.peer.Dest, remote, data.All()).WithImm(42)))
	a.next()

	wc := b.next()
	fmt.Printf("%d: %q\n", wc.Imm, window.Bytes()[:wc.ByteLen])
	// Output: 42: "weights"
}

func ExampleRead() {
	a, b := newHosts(efa.QPConfig{})
	defer a.Close()
	defer b.Close()
	table := must(b.pd.RegMR([]byte("0123456789"), efa.AccessRemoteRead))
	defer table.Close()
	remote := table.Remote()

	part := must(a.pd.RegMR(make([]byte, 4), efa.AccessLocalWrite))
	defer part.Close()
	check(a.qp.PostSend(efa.Read(1, a.peer.Dest, must(remote.Slice(3, 4)), part.All())))
	a.next()
	fmt.Printf("%s\n", part.Bytes())
	// Output: 3456
}

// Scattered pieces of one region go to one peer at least cost as a list of segments.
func ExampleQP_PostWrites() {
	a, b := newHosts(efa.QPConfig{})
	defer a.Close()
	defer b.Close()
	window := must(b.pd.RegMR([]byte("..........."), efa.AccessLocalWrite|efa.AccessRemoteWrite))
	defer window.Close()
	data := must(a.pd.RegMR([]byte("world hello"), 0))
	defer data.Close()
	remote := window.Remote()

	segments := []efa.Segment{{Local: 6, Remote: 0, Len: 5}, {Local: 0, Remote: 6, Len: 5}}
	check(a.qp.PostWrites(100, a.peer.Dest, remote, data, segments)) // ids 100 and 101
	a.next()
	a.next()
	fmt.Printf("%s\n", window.Bytes())
	// Output: hello.world
}

// A batch is refilled in place, which costs less than assigning new requests to it.
func ExampleSendWR_SetSend() {
	a, b := newHosts(efa.QPConfig{})
	defer a.Close()
	defer b.Close()
	check(b.qp.PostRecv(efa.Recv(0, must(b.inbox.SGE(0, 4))), efa.Recv(1, must(b.inbox.SGE(4, 4)))))
	data := must(a.pd.RegMR([]byte("pingping"), 0))
	defer data.Close()

	batch := make([]efa.SendWR, 2)
	for i := range batch {
		batch[i].SetSend(uint64(i), a.peer.Dest, must(data.SGE(4*i, 4)))
	}
	check(a.qp.PostSend(batch...))
	fmt.Println(b.next().ByteLen+b.next().ByteLen, "bytes")
	// Output: 8 bytes
}

// More requests than the queue or its CQ holds go out as their slots come back.
func ExampleQP_SendRoom() {
	a, b := newHosts(efa.QPConfig{MaxSendWR: 16, MaxRecvWR: 100})
	defer a.Close()
	defer b.Close()
	var wrs []efa.SendWR
	for id := range uint64(100) {
		check(b.qp.PostRecv(efa.Recv(id, b.inbox.All())))
		wrs = append(wrs, efa.Send(id, a.peer.Dest))
	}
	ctx, wcs := context.Background(), make([]efa.WC, 16)

	done := 0
	for total := len(wrs); done < total; {
		batch := wrs[:min(len(wrs), a.qp.SendRoom())]
		check(a.qp.PostSend(batch...))
		wrs = wrs[len(batch):]

		n := must(a.cq.Wait(ctx, wcs))
		for i := range n {
			check(wcs[i].Err())
		}
		done += n
	}
	fmt.Println(done, "sent")
	// Output: 100 sent
}

// By default a send waits for ever for the peer to post a receive, so give Wait a limit.
func ExampleCQ_Wait() {
	a, b := newHosts(efa.QPConfig{})
	defer a.Close()
	defer b.Close()
	check(a.qp.PostSend(efa.Send(1, a.peer.Dest)))

	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Millisecond)
	defer cancel()
	if _, err := a.cq.Wait(ctx, make([]efa.WC, 1)); errors.Is(err, context.DeadlineExceeded) {
		fmt.Println("still in flight")
	}

	check(b.qp.PostRecv(efa.Recv(2, b.inbox.All())))
	fmt.Println("request", a.next().ID, "completed")
	// Output:
	// still in flight
	// request 1 completed
}

// One goroutine can serve any number of CQs through a channel.
func ExampleCompChannel() {
	a := newHost(plainCQ, efa.QPConfig{})
	defer a.Close()
	ctx, wcs := context.Background(), make([]efa.WC, 16)

	channel := must(a.dev.CreateCompChannel())
	defer channel.Close()
	cq := must(a.dev.CreateCQ(efa.CQConfig{Channel: channel}))
	defer cq.Close()
	check(cq.Notify())

	qp := must(a.pd.CreateQP(efa.QPConfig{SendCQ: a.cq, RecvCQ: cq}))
	defer qp.Close()
	check(qp.Prepare(efa.PrepareConfig{}))
	a.peer = must(must(helpers.LocalEndpointInfo(qp)).Peer(a.pd))
	check(qp.PostRecv(efa.Recv(7, a.inbox.All())))
	check(a.qp.PostSend(efa.Send(1, a.peer.Dest)))

	ready := must(channel.Next(ctx))
	check(ready.Notify()) // before the polls, or a completion could slip between
	for n := must(ready.Poll(wcs)); n > 0; n = must(ready.Poll(wcs)) {
		fmt.Println("receive", wcs[0].ID, "completed")
	}
	// Output: receive 7 completed
}

// A server needs no exchange with its clients: the completion says who sent the message.
func Example_unknownSender() {
	client := newHost(plainCQ, efa.QPConfig{})
	defer client.Close()
	server := newHost(func(dev *efa.Context) (*efa.CQ, error) {
		return dev.CreateCQEx(efa.CQExConfig{SGID: true})
	}, efa.QPConfig{})
	defer server.Close()
	client.meet(server)
	check(server.qp.PostRecv(efa.Recv(1, server.inbox.All())))
	check(client.qp.PostRecv(efa.Recv(2, client.inbox.All())))
	check(client.qp.PostSend(efa.Send(3, client.peer.Dest).WithImm(must(client.qp.Query()).QKey)))

	clients := map[uint16]*efa.AH{} // by AH number
	wc := server.next()
	ah := clients[wc.SrcAHN]
	if wc.HasSGID { // the server has no AH for this sender
		ah = must(server.pd.CreateAH(wc.SGID))
		check(clients[ah.Num()].Close()) // nil, unless several messages came at once
		clients[ah.Num()] = ah
	}
	check(server.qp.PostSend(efa.Send(4, efa.Dest{AH: ah, QPN: wc.SrcQPN, QKey: wc.Imm}).WithImm(200)))
	server.next()
	check(ah.Close())

	for range 2 {
		if wc := client.next(); wc.IsRecv() {
			fmt.Println("reply", wc.Imm)
		}
	}
	// Output: reply 200
}

// A write with immediate can arrive with no receive posted.
func Example_unsolicitedWrite() {
	a, b := newHosts(efa.QPConfig{UnsolicitedWriteRecv: true}) // on both sides
	defer a.Close()
	defer b.Close()
	window := must(b.pd.RegMR(make([]byte, 8), efa.AccessLocalWrite|efa.AccessRemoteWrite))
	defer window.Close()
	data := must(a.pd.RegMR([]byte("token"), 0))
	defer data.Close()

	check(a.qp.PostSend(efa.Write(1, a.peer.Dest, window.Remote(), data.All()).WithImm(7)))
	if wc := b.next(); wc.Unsolicited {
		fmt.Printf("%d: %q\n", wc.Imm, window.Bytes()[:wc.ByteLen])
	}
	a.next()
	// Output: 7: "token"
}

// A failed request is a completion, whose error names the cause and what to do.
func ExampleWC_Err() {
	a, b := newHosts(efa.QPConfig{})
	defer a.Close()
	defer b.Close()
	qp := must(a.pd.CreateQP(efa.QPConfig{SendCQ: a.cq, RecvCQ: a.cq}))
	defer qp.Close()
	check(qp.Prepare(efa.PrepareConfig{RNRRetry: efa.RNRRetries(3)}))
	check(qp.PostSend(efa.Send(7, a.peer.Dest)))

	wcs := make([]efa.WC, 1)
	must(a.cq.Wait(context.Background(), wcs))
	fmt.Println(wcs[0].Err())
	// Output: request 7 failed: RNR retry counter exceeded (vendor error 10): the peer had no receive posted; post receives before the sends, or raise PrepareConfig.RNRRetry
}

// The direct path has the same API, and a program can fall back where it is missing.
func Example_direct() {
	a := newHost(func(dev *efa.Context) (*efa.CQ, error) {
		cq, err := dev.CreateCQEx(efa.CQExConfig{Direct: true})
		if errors.Is(err, errors.ErrUnsupported) {
			cq, err = dev.CreateCQ(efa.CQConfig{})
		}
		return cq, err
	}, efa.QPConfig{})
	defer a.Close()
	fmt.Println("direct:", a.cq.Config().Direct)
	// Output: direct: true
}

// host is one side of an example.
type host struct {
	dev   *efa.Context
	pd    *efa.PD
	cq    *efa.CQ
	qp    *efa.QP
	inbox *efa.MR
	peer  *helpers.Peer
}

func plainCQ(dev *efa.Context) (*efa.CQ, error) { return dev.CreateCQ(efa.CQConfig{}) }

func newHost(createCQ func(*efa.Context) (*efa.CQ, error), cfg efa.QPConfig) *host {
	h := &host{dev: must(efa.Open(""))}
	h.pd = must(h.dev.AllocPD())
	h.cq = must(createCQ(h.dev))
	cfg.SendCQ = h.cq
	cfg.RecvCQ = h.cq
	h.qp = must(h.pd.CreateQP(cfg))
	h.inbox = must(h.pd.RegMR(make([]byte, 4096), efa.AccessLocalWrite))
	check(h.qp.Prepare(efa.PrepareConfig{}))
	return h
}

// newHosts returns two hosts that know each other.
func newHosts(cfg efa.QPConfig) (a, b *host) {
	a = newHost(plainCQ, cfg)
	b = newHost(plainCQ, cfg)
	a.meet(b)
	b.meet(a)
	return a, b
}

func (h *host) meet(other *host) { h.peer = must(must(helpers.LocalEndpointInfo(other.qp)).Peer(h.pd)) }

// next waits for a success.
func (h *host) next() efa.WC {
	wcs := make([]efa.WC, 1)
	must(h.cq.Wait(context.Background(), wcs))
	check(wcs[0].Err())
	return wcs[0]
}

func (h *host) Close() {
	check(errors.Join(h.qp.Close(), h.peer.Close(), h.inbox.Close(), h.cq.Close(), h.pd.Close(), h.dev.Close()))
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
