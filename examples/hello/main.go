// Command hello sends one message from a QP to itself, which is the least that moves
// data. Run it on an EFA instance, or anywhere with: efa sim -- hello
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
)

func main() {
	dev := must(efa.Open(""))
	pd := must(dev.AllocPD())
	cq := must(dev.CreateCQ(efa.CQConfig{}))
	qp := must(pd.CreateQP(efa.QPConfig{SendCQ: cq, RecvCQ: cq}))
	check(qp.Prepare(efa.PrepareConfig{}))

	// Between two hosts: peer, err := helpers.Connect(ctx, tcpConn, qp)
	peer := must(must(helpers.LocalEndpointInfo(qp)).Peer(pd))

	inbox := must(pd.RegMR(make([]byte, 4096), efa.AccessLocalWrite))
	outbox := must(pd.RegMR([]byte("hello"), 0))
	check(qp.PostRecv(efa.Recv(1, inbox.All())))
	check(qp.PostSend(efa.Send(2, peer.Dest, outbox.All())))

	wcs := make([]efa.WC, 1)
	for range 2 { // the send and the receive, in either order
		must(cq.Wait(context.Background(), wcs))
		check(wcs[0].Err())
		if wcs[0].IsRecv() {
			fmt.Printf("received %q\n", inbox.Bytes()[:wcs[0].ByteLen])
		}
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
