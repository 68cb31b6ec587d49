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

// request asks the peer to fill Memory, and then to send Tag.
type request struct {
	Memory helpers.RemoteRegion
	Tag    helpers.Tag
}

// receive has the peer write into memory, and gives up when ctx ends. Each call on a link needs a new tag.
func receive(ctx context.Context, link *helpers.Link, memory *helpers.Region, tag helpers.Tag, requests *json.Encoder) error {
	lease, err := link.Lease(memory)
	if err != nil {
		return err
	}
	err = requests.Encode(request{Memory: lease.Remote(), Tag: tag})
	if err == nil {
		err = link.Wait(ctx, tag)
	}
	err = errors.Join(err, lease.Close()) // whatever has happened, the memory is ours again
	if ctx.Err() != nil {
		_ = link.Wait(ctx, tag) // takes the notice, if it came too late
	}
	return err
}

// serve answers one request.
func serve(ctx context.Context, link *helpers.Link, data *helpers.Region, requests *json.Decoder) error {
	var r request
	if err := requests.Decode(&r); err != nil {
		return err
	}
	return link.Write(ctx, r.Memory, data, helpers.TransferConfig{Tag: r.Tag})
}
