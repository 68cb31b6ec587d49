//go:build linux

// Command checkpoint copies a file from rank 0 of a job to every other rank, by RDMA
// over all of their EFA devices. Rank 0 maps the file read-only. The others pull it into
// memory, check its SHA-256, and save it if asked to. The ranks meet through etcd:
//
//	checkpoint --etcd HOST:PORT --file model.ckpt --out /scratch/model.ckpt
//
// Under torchrun, Open MPI or Slurm that is all. Elsewhere add --job, --rank and --size.
package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/helpers/etcdstore"
)

// offer is what rank 0 tells the others. An empty file has an empty Region.
type offer struct {
	Region helpers.RemoteRegion
	SHA256 string
}

// checked is the notice by which a rank says that it has the file, and that it is whole.
const checked helpers.Tag = 1

func main() {
	opts, err := parseOptions(os.Args[1:], os.Getenv)
	if err == nil {
		err = run(opts)
	}
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "checkpoint:", err)
		os.Exit(1)
	}
}

func run(opts options) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, opts.timeout)
	defer cancel()

	transport, err := helpers.OpenTransport(helpers.TransportConfig{Devices: opts.devices})
	if err != nil {
		return err
	}
	defer transport.Close()
	if opts.rank == 0 {
		return serve(ctx, transport, opts)
	}
	return pull(ctx, transport, opts)
}

// meet returns a link to each rank, and rank 0's offer. After it etcd is needed no more.
func meet(ctx context.Context, transport *helpers.Transport, opts options, mine offer) ([]*helpers.Link, offer, error) {
	cfg, err := clientv3.NewClientConfig(&opts.etcd, zap.NewNop())
	if err != nil {
		return nil, offer{}, err
	}
	cfg.Logger = zap.NewNop()
	client, err := clientv3.New(*cfg)
	if err != nil {
		return nil, offer{}, err
	}
	defer client.Close()
	// Ranks may start minutes apart, but an etcd that is silent this long has the wrong address.
	opening, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	store, err := etcdstore.Open(opening, client, etcdstore.Config{Job: opts.job})
	if err != nil {
		return nil, offer{}, err
	}
	defer store.Close()

	group := helpers.Group{Store: store, Rank: opts.rank, Size: opts.size}
	links, err := transport.Join(ctx, group)
	if err != nil {
		return nil, offer{}, err
	}
	offers, err := helpers.AllGather(ctx, group, mine)
	if err != nil {
		return nil, offer{}, err
	}
	return links, offers[0], nil
}

func serve(ctx context.Context, transport *helpers.Transport, opts options) error {
	var region *helpers.Region
	data, err := registerFile(opts.file, func(data []byte) (err error) {
		region, err = transport.Register(data, efa.AccessRemoteRead)
		return err
	})
	if err != nil {
		return err
	}
	mine := offer{SHA256: checksum(data)}
	if region != nil {
		defer region.Close()
		mine.Region = region.Remote()
	}
	links, _, err := meet(ctx, transport, opts, mine)
	if err != nil {
		return err
	}
	// The device serves the reads by itself. One rank's failure is no reason to fail the rest.
	for rank := 1; rank < opts.size; rank++ {
		if waitErr := links[rank].Wait(ctx, checked); waitErr != nil {
			err = errors.Join(err, fmt.Errorf("rank %d did not get the file: %w", rank, waitErr))
		}
	}
	if err == nil {
		fmt.Printf("rank 0: served %d bytes to %d ranks, sha256 %s\n", len(data), opts.size-1, mine.SHA256)
	}
	return err
}

func pull(ctx context.Context, transport *helpers.Transport, opts options) error {
	links, offered, err := meet(ctx, transport, opts, offer{})
	if err != nil {
		return err
	}
	data, err := fetch(ctx, transport, links[0], offered.Region)
	if err != nil {
		return err
	}
	if sum := checksum(data); sum != offered.SHA256 {
		return fmt.Errorf("the copy has sha256 %s, and rank 0 announced %.64q; did the file change while it was served?", sum, offered.SHA256)
	}
	if opts.out != "" {
		if err := save(opts.out, data); err != nil {
			return err
		}
	}
	fmt.Printf("rank %d: pulled %d bytes, sha256 %s\n", opts.rank, len(data), offered.SHA256)
	return links[0].Notify(ctx, checked)
}

// fetch reads src into memory that lasts as long as the process.
func fetch(ctx context.Context, transport *helpers.Transport, link *helpers.Link, src helpers.RemoteRegion) ([]byte, error) {
	if src.Len() == 0 {
		return nil, nil
	}
	data, err := allocate(src.Len())
	if err != nil {
		return nil, err
	}
	region, err := transport.Register(data, efa.AccessLocalWrite)
	if err != nil {
		return nil, err
	}
	defer region.Close()
	if err := link.Read(ctx, region, src, helpers.TransferConfig{}); err != nil {
		return nil, err
	}
	for _, path := range link.Paths() {
		if path.Err != nil {
			fmt.Fprintf(os.Stderr, "checkpoint: went on without %s: %v\n", path.Device, path.Err)
		}
	}
	return data, nil
}

func checksum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }
