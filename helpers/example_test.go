package helpers_test

import (
	"context"
	"fmt"
	"net"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
)

func ExampleConnect() {
	ctx := context.Background()
	conn, theirs := net.Pipe() // between two hosts, a TCP connection
	qp, closeQP := openQP()
	defer closeQP()
	other, closeOther := openQP()
	defer closeOther()
	met := make(chan *helpers.Peer)
	go func() { met <- orPanic(helpers.Connect(ctx, theirs, other)) }()

	peer, err := helpers.Connect(ctx, conn, qp) // the other side makes the same call
	if err != nil {
		panic(err)
	}
	defer peer.Close()

	defer (<-met).Close()
	fmt.Println("the peer is the other QP:", peer.QPN == other.Num())
	// Output: the peer is the other QP: true
}

func ExampleAlloc() {
	qp, closeQP := openQP()
	defer closeQP()

	buf := orPanic(helpers.Alloc(qp.PD(), 4<<20, efa.AccessLocalWrite))
	defer buf.Close()
	copy(buf.Bytes(), "outside the Go heap")
	fmt.Println(buf.MR().Len(), buf.MR().Addr()%(2<<20))
	// Output: 4194304 0
}

func ExampleEndpointInfo_UnmarshalText() {
	var info helpers.EndpointInfo
	fmt.Println(info.UnmarshalText([]byte("FE80::1 / 7 / 4660")), info)
	// Output: <nil> fe80::1/7/0x1234
}

// openQP returns a prepared QP on the first device, and the function that closes it all.
func openQP() (*efa.QP, func()) {
	dev := orPanic(efa.Open(""))
	pd, cq := orPanic(dev.AllocPD()), orPanic(dev.CreateCQ(efa.CQConfig{}))
	qp := orPanic(pd.CreateQP(efa.QPConfig{SendCQ: cq, RecvCQ: cq}))
	return orPanic(qp, qp.Prepare(efa.PrepareConfig{})), func() {
		defer dev.Close()
		defer pd.Close()
		defer cq.Close()
		defer qp.Close()
	}
}

func orPanic[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
