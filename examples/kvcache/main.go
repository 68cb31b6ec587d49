// Command kvcache moves a paged KV cache as disaggregated inference does. A prefill process
// writes each request's scattered pages, layer by layer, to decode processes that join, cancel
// requests and die. It needs RDMA write, and so rdma-core 46. With no EFA, run: efa sim -- kvcache
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/efa-go/verbs/helpers"
)

// The cache of each process has a page for each layer and slot.
const (
	layers   = 8
	slots    = 128
	pageSize = 4 << 10

	slotsPerRequest = 32
	requestsEach    = 24
)

func pageOffset(layer, slot int) int { return (layer*slots + slot) * pageSize }

// tagOf is what announces one layer of a request.
func tagOf(request, layer int) helpers.Tag { return helpers.Tag(1 + request*layers + layer) }

func parseTag(tag helpers.Tag) (request, layer int) { return int(tag-1) / layers, int(tag-1) % layers }

// order goes from a decoder to the prefill process, as JSON over TCP. The first has only an
// Offer, and each later one asks for a request's pages.
type order struct {
	Offer   []byte
	Request int
	Cache   helpers.RemoteRegion
	Slots   []int
}

// reply goes the other way. The first has only an Answer, and each later one says why a request failed.
type reply struct {
	Answer  []byte
	Request int
	Error   string
}

func main() {
	log.SetFlags(0)
	prefill := flag.String("prefill", "", "be a decode process, and connect to this address")
	die := flag.Bool("die", false, "as a decode process, exit in the middle of a request")
	flag.Parse()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	err := run(ctx, *prefill, *die)
	cancel()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, prefill string, die bool) error {
	transport, err := helpers.OpenTransport(helpers.TransportConfig{})
	if err != nil {
		return err
	}
	defer transport.Close()
	if prefill != "" {
		return decode(ctx, transport, prefill, die)
	}

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	served := make(chan error)
	go func() { served <- serve(ctx, transport, listener) }()
	// One decoder stays throughout. Another dies, and a third joins in its place.
	var first, second error
	var decoders sync.WaitGroup
	decoders.Go(func() { first = startDecoder(ctx, listener, false) })
	decoders.Go(func() { second = errors.Join(startDecoder(ctx, listener, true), startDecoder(ctx, listener, false)) })
	decoders.Wait()
	return errors.Join(first, second, listener.Close(), <-served)
}

// startDecoder runs a copy of this program to its end.
func startDecoder(ctx context.Context, prefill net.Listener, die bool) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, self, "-prefill", prefill.Addr().String(), fmt.Sprint("-die=", die))
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil && cmd.ProcessState.ExitCode() != diedOnPurpose {
		return fmt.Errorf("decoder: %w", err)
	}
	return nil
}
