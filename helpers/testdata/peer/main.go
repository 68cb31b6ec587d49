// Command peer is one of two ranks that write to, read from and notify each other. It uses
// only the first release's API, so that .ci/old-peer can build it from either tree.
//
// Usage: peer connect|join RANK FOLDER DEVICE...
package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
)

const (
	size = 1<<20 + 1
	// fullMailbox tags make a newer peer send messages that the first release does not know.
	fullMailbox = 1 << 16
)

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	rank, folder := must(strconv.Atoi(os.Args[2])), os.Args[3]
	group := helpers.Group{Store: store(folder), Rank: rank, Size: 2}
	transport := must(helpers.OpenTransport(helpers.TransportConfig{Devices: os.Args[4:], ChunkSize: 64 << 10}))
	var link *helpers.Link
	if os.Args[1] == "join" {
		link = must(transport.Join(ctx, group))[1-rank]
	} else {
		link = must(transport.Connect(ctx, dial(ctx, group)))
	}

	// The thirds are this rank's own bytes, those that the peer writes, and those read from it.
	pattern := func(rank int) []byte { return bytes.Repeat([]byte{byte(rank), 1, 2, 3, 4, 5, 6}, size)[:size] }
	buf := append(pattern(rank), make([]byte, 2*size)...)
	region := must(transport.Register(buf, efa.AccessLocalWrite|efa.AccessRemoteRead|efa.AccessRemoteWrite))
	remote := must(helpers.AllGather(ctx, group, region.Remote()))[1-rank]
	check(link.Write(ctx, must(remote.Slice(size, size)), region, helpers.TransferConfig{Tag: 1}))
	check(link.Read(ctx, region, must(remote.Slice(0, size)), helpers.TransferConfig{Offset: 2 * size, Tag: 2}))
	check(link.Wait(ctx, 1))
	check(link.Wait(ctx, 2))
	if !bytes.Equal(buf[size:], slices.Repeat(pattern(1-rank), 2)) {
		log.Fatal("the bytes are wrong")
	}

	if rank == 0 {
		time.Sleep(1200 * time.Millisecond) // the other rank's Wait probes this one meanwhile
		check(link.Notify(ctx, 3))
	} else {
		check(link.Wait(ctx, 3))
	}
	if os.Getenv("FLOOD") != "" {
		flood(ctx, link, group)
	}
	must(helpers.AllGather(ctx, group, "done"))
	check(region.Close())
	check(transport.Close())
	fmt.Println("ok")
}

// flood has rank 0 fill the mailbox of rank 1, which then drains it and answers.
func flood(ctx context.Context, link *helpers.Link, group helpers.Group) {
	const first, senders = 100, 64
	if group.Rank == 0 {
		sent := make(chan error)
		for sender := range helpers.Tag(senders) {
			go func() {
				for tag := sender; tag < fullMailbox; tag += senders {
					check(link.Notify(ctx, first+tag))
				}
				sent <- nil
			}()
		}
		for range senders {
			<-sent
		}
	}
	must(helpers.AllGather(ctx, group, "sent"))
	if group.Rank == 0 {
		check(link.Wait(ctx, 4))
		ended, cancel := context.WithCancel(ctx)
		cancel()
		if link.Wait(ended, 1<<56) == nil { // how the message "full" would read as a notice
			log.Fatal("a message was taken for a notice")
		}
		return
	}
	for tag := range helpers.Tag(fullMailbox) {
		check(link.Wait(ctx, first+tag))
	}
	check(link.Notify(ctx, 4))
}

// dial returns a connection over loopback to the other rank.
func dial(ctx context.Context, group helpers.Group) net.Conn {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	addresses := must(helpers.AllGather(ctx, group, listener.Addr().String()))
	if group.Rank == 0 {
		return must(listener.Accept())
	}
	return must(net.Dial("tcp", addresses[0]))
}

// store is a helpers.Store in a folder, as a file with a line for each Put.
type store string

func (s store) Put(_ context.Context, key string, value []byte) error {
	file := must(os.OpenFile(filepath.Join(string(s), "store"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600))
	must(fmt.Fprintf(file, "%s %s\n", key, value))
	return file.Close()
}

func (s store) Watch(ctx context.Context, visit func(string, []byte) bool) error {
	for seen := 0; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		for line := range strings.Lines(string(must(os.ReadFile(filepath.Join(string(s), "store")))[seen:])) {
			if !strings.HasSuffix(line, "\n") {
				break
			}
			seen += len(line)
			if key, value, _ := strings.Cut(strings.TrimSpace(line), " "); !visit(key, []byte(value)) {
				return nil
			}
		}
	}
	return ctx.Err()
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
