//go:build linux

// Pcicard offers efasim's cards to QEMU as PCI functions, over vfio-user, so that
// a guest's own efa driver binds to them. scripts/guest runs it.
//
// It listens on DIR/efa_0.sock, DIR/efa_1.sock and so on, and then prints "ready".
// It ends when QEMU has come and gone, or when its standard input ends.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/efasim/internal/pci"
	"github.com/efa-go/verbs/efasim/internal/spec"
)

// connectTimeout is how long QEMU may take to start.
const connectTimeout = 2 * time.Minute

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "pcicard:", err)
		os.Exit(1)
	}
}

func run() error {
	var cfg spec.Config
	dir := flag.String("dir", "", "the `folder` for the sockets; only you should be able to enter it")
	profiles := flag.String("profiles", "p6,p6", "a profile for each card: "+strings.Join(efasim.ProfileNames(), ", "))
	flag.Uint64Var(&cfg.Seed, "seed", uint64(rand.Uint32()), "decides the shuffle")
	flag.BoolVar(&cfg.InOrder, "in-order", false, "turn the shuffle off")
	flag.BoolVar(&cfg.FlushAtDestroy, "flush-at-destroy", false, "flush a QP's work when it is destroyed, and not at ERR")
	flag.BoolVar(&cfg.NewQPNumbers, "renumber-qps", false, "give a QP that takes a freed slot another number")
	flag.BoolVar(&cfg.RDMAIgnoresQKey, "rdma-ignores-qkey", false, "check the qkey of sends alone")
	flag.BoolVar(&cfg.RefuseSecondAH, "refuse-second-ah", false, "refuse a second AH for one PD and GID")
	flag.BoolVar(&cfg.Trace, "trace", false, "describe each command, request and completion on standard error")
	flag.Parse()
	if *dir == "" || flag.NArg() > 0 {
		return errors.New("give a folder with -dir, and no arguments")
	}
	for name := range strings.SplitSeq(*profiles, ",") {
		profile, err := profileNamed(name)
		if err != nil {
			return err
		}
		cfg.Devices = append(cfg.Devices, profile)
	}
	if len(cfg.Devices) > efasim.MaxDevices {
		return fmt.Errorf("%d cards: a fabric has %d at most", len(cfg.Devices), efasim.MaxDevices)
	}

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // an error is an end too
		stop()
	}()
	server, err := pci.Listen(*dir, cfg, os.Stderr)
	if err != nil {
		return err
	}
	fmt.Println("ready")
	return server.Serve(ctx, time.Now().Add(connectTimeout))
}

// profileNamed copies the public profile into the model's, whose fields have the same names.
func profileNamed(name string) (profile spec.Profile, err error) {
	public, err := efasim.ProfileNamed(name)
	if err != nil {
		return profile, err
	}
	text, err := json.Marshal(public)
	return profile, errors.Join(err, json.Unmarshal(text, &profile))
}
