package helpers_test

import (
	"context"
	"encoding/json"
	"errors"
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
	lease, err := link.Lease(region) // closing the link closes it
	if err != nil {
		return err
	}
	if err := json.NewEncoder(conn).Encode(lease.Remote()); err != nil {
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

// receive has the peer write into memory, and gives up when ctx ends.
func receive(ctx context.Context, link *helpers.Link, memory *helpers.Region, request *json.Encoder) error {
	lease, err := link.Lease(memory)
	if err != nil {
		return err
	}
	if err = request.Encode(lease.Remote()); err == nil {
		err = link.Wait(ctx, 1)
	}
	return errors.Join(err, lease.Close()) // whatever has happened, the memory is ours again
}

// serve answers that request.
func serve(ctx context.Context, link *helpers.Link, data *helpers.Region, request *json.Decoder) error {
	var remote helpers.RemoteRegion
	if err := request.Decode(&remote); err != nil {
		return err
	}
	return link.Write(ctx, remote, data, helpers.TransferConfig{Tag: 1})
}
