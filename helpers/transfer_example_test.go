package helpers_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
)

// offer lets the peer at the other end of conn read data, and returns when it has.
func offer(ctx context.Context, t *helpers.Transport, conn net.Conn, data []byte) error {
	region, err := t.Register(data, efa.AccessRemoteRead)
	if err != nil {
		return err
	}
	defer region.Close()
	link, err := t.Connect(ctx, conn)
	if err != nil {
		return err
	}
	defer link.Close()
	if err := json.NewEncoder(conn).Encode(region.Remote()); err != nil {
		return err
	}
	return link.Wait(ctx, 1)
}

// fetch copies what the peer offers to the start of buf, and returns its length.
func fetch(ctx context.Context, t *helpers.Transport, conn net.Conn, buf []byte) (int, error) {
	region, err := t.Register(buf, efa.AccessLocalWrite)
	if err != nil {
		return 0, err
	}
	defer region.Close()
	link, err := t.Connect(ctx, conn)
	if err != nil {
		return 0, err
	}
	defer link.Close()
	var remote helpers.RemoteRegion
	if err := json.NewDecoder(conn).Decode(&remote); err != nil {
		return 0, err
	}
	return remote.Len(), link.Read(ctx, region, remote, helpers.TransferConfig{Tag: 1})
}

// One process plays both hosts here. Between two, the connection would be TCP.
func ExampleTransport() {
	t, err := helpers.OpenTransport(helpers.TransportConfig{Devices: []string{""}}) // the first device; none stands for all
	if err != nil {
		log.Fatal(err)
	}
	defer t.Close()
	ctx := context.Background()
	server, client := net.Pipe()

	offered := make(chan error)
	go func() { offered <- offer(ctx, t, server, []byte("a buffer of any size")) }()
	buf := make([]byte, 100)
	n, err := fetch(ctx, t, client, buf)
	fmt.Printf("%q %v %v\n", buf[:n], err, <-offered)
	// Output: "a buffer of any size" <nil> <nil>
}

// sendLayers writes each layer's pages with a tag, and tells whether the peer may reuse them.
func sendLayers(ctx context.Context, link *helpers.Link, dst helpers.RemoteRegion, src *helpers.Region, layers [][]helpers.Segment) (settled bool, err error) {
	var transfers []*helpers.Transfer
	for i, pages := range layers {
		t, startErr := link.StartWrite(ctx, dst, src, pages, helpers.TransferConfig{Tag: helpers.Tag(1 + i)})
		if err = startErr; err != nil {
			break
		}
		transfers = append(transfers, t)
	}
	settled = true
	for _, t := range transfers {
		if err != nil {
			t.Stop()
		}
		err = cmp.Or(err, t.Wait())
		settled = settled && t.Settled()
	}
	return settled, err
}
