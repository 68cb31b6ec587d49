// Command demo starts a second copy of itself. The two swap endpoints over loopback TCP,
// send each other messages, move 64 MiB by RDMA, and compare checksums. It uses EFA
// hardware if there is some, and otherwise the emulator.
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
	"path/filepath"
	"time"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
)

func main() {
	log.SetFlags(0)
	address := flag.String("source", "", "be the second process, and connect to this address")
	flag.Parse()
	if err := run(*address); err != nil {
		log.Fatal(err)
	}
}

func run(address string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if address != "" {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return play(ctx, conn, -1, (*side).source)
	}

	// The emulator has to start before this process first lists devices, so ask the kernel.
	if cards, _ := filepath.Glob("/sys/bus/pci/drivers/efa/*:*"); len(cards) == 0 && efasim.Current() == nil {
		fabric, err := efasim.Start(efasim.Config{})
		if err != nil {
			return err
		}
		defer fabric.Close()
	}
	if _, err := efa.Devices(); err != nil {
		return err
	}
	release := "of an unknown release"
	if loaded, err := verbs.LoadedRelease(); err == nil {
		release = loaded.String()
	}
	where := "the kernel's efa driver"
	if efasim.Current() != nil {
		where = "the emulator, not on EFA hardware"
	}
	fmt.Printf("Running on %s, with rdma-core %v.\n", where, release)
	return runSink(ctx)
}

// runSink starts the source, and is the sink.
func runSink(ctx context.Context) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	source := exec.CommandContext(ctx, self, "-source", listener.Addr().String())
	source.Stdout = os.Stdout
	source.Stderr = os.Stderr
	if err := source.Start(); err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- errors.Join(source.Wait(), listener.Close()) }()

	conn, err := listener.Accept()
	if err == nil {
		err = play(ctx, conn, 0, (*side).sink)
	}
	if err != nil {
		_ = source.Process.Kill() // it may have ended already
	}
	return errors.Join(err, <-ended)
}
