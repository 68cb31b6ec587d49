// This program and its test stand for a user's. .ci/install copies them to a module
// outside the checkout.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
)

func main() {
	got, err := greetEachOther(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	release, err := verbs.LoadedRelease()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s on %d\n", got, release.Major)
}

func greetEachOther(ctx context.Context) (string, error) {
	here, there := net.Pipe()
	other := make(chan error)
	go func() {
		_, err := greet(ctx, there)
		other <- errors.Join(err, there.Close())
	}()
	got, err := greet(ctx, here)
	return got, errors.Join(err, here.Close(), <-other)
}

func greet(ctx context.Context, conn net.Conn) (string, error) {
	dev, err := efa.Open("")
	if err != nil {
		return "", err
	}
	defer dev.Close()
	pd, err := dev.AllocPD()
	if err != nil {
		return "", err
	}
	defer pd.Close()
	cq, err := dev.CreateCQ(efa.CQConfig{Entries: 256})
	if err != nil {
		return "", err
	}
	defer cq.Close()
	qp, err := pd.CreateQP(efa.QPConfig{SendCQ: cq, RecvCQ: cq})
	if err != nil {
		return "", err
	}
	defer qp.Close()
	if err := qp.Prepare(efa.PrepareConfig{QKey: 0x1234}); err != nil {
		return "", err
	}

	inbox, err := pd.RegMR(make([]byte, 4096), efa.AccessLocalWrite)
	if err != nil {
		return "", err
	}
	defer inbox.Close()
	if err := qp.PostRecv(efa.Recv(1, inbox.All())); err != nil {
		return "", err
	}

	peer, err := helpers.Connect(ctx, conn, qp)
	if err != nil {
		return "", err
	}
	defer peer.Close()

	outbox, err := pd.RegMR([]byte("hello"), 0)
	if err != nil {
		return "", err
	}
	defer outbox.Close()
	if err := qp.PostSend(efa.Send(2, peer.Dest, outbox.All())); err != nil {
		return "", err
	}

	var got string
	wcs := make([]efa.WC, 16)
	for left := 2; left > 0; {
		n, err := cq.Wait(ctx, wcs)
		if err != nil {
			return "", err
		}
		for _, wc := range wcs[:n] {
			if err := wc.Err(); err != nil {
				return "", err
			}
			if wc.IsRecv() {
				got = string(inbox.Bytes()[:wc.ByteLen])
			}
		}
		left -= n
	}
	return got, nil
}
