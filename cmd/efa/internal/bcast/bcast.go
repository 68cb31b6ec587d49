// Package bcast is efa bcast: it makes each rank's DEST a copy of rank 0's file or folder.
//
// Rank 0 lists the source, and announces the format of its stream in the group's store. The
// stream then passes through a ring of memory at each rank, in one call of Broadcast.
package bcast

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/broadcast"
)

// The bounds on Config.Memory.
const (
	DefaultMemory = 512 << 20
	MinMemory     = 256 << 10
)

// Config describes one rank's part.
type Config struct {
	// Src and Wait are used only by rank 0.
	Src, Dest string
	Wait      time.Duration
	Force     bool
	// Memory is the most bytes of buffers.
	Memory int64
	// Devices are all if there are none.
	Devices []string
	// Host is this rank's name in the report.
	Host string
}

// announcement is what rank 0 puts under announcementKey.
type announcement struct {
	Format format
	// Failure says why nothing will be sent.
	Failure string
}

// greeting is what each rank puts under greetingPrefix and its rank.
type greeting struct {
	Host string
	// Failure says why it will not call Broadcast.
	Failure string
}

const (
	announcementKey = "bcast/announcement"
	greetingPrefix  = "bcast/rank/"
)

// printable keeps another rank's text to one short line that a terminal does not act on.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, fmt.Sprintf("%.2000s", text))
}

// ring is a rank's devices, and the memory that the stream passes through.
type ring struct {
	transport *helpers.Transport
	region    *helpers.Region
}

func (r *ring) open(devices []string) (err error) {
	r.transport, err = helpers.OpenTransport(helpers.TransportConfig{Devices: devices})
	return err
}

func (r *ring) alloc(f format, memory int64) error {
	size, err := f.ringSize(memory)
	if err != nil {
		return err
	}
	r.region, err = r.transport.Alloc(size, efa.AccessLocalWrite|efa.AccessRemoteRead)
	if errors.Is(err, errors.ErrUnsupported) {
		return fmt.Errorf("bcast needs RDMA read, as a p4d, p5 or later instance type has it: %w", err)
	}
	if err != nil {
		return fmt.Errorf("%w; a lower --memory needs less", err)
	}
	return nil
}

func (r *ring) broadcast(ctx context.Context, g helpers.Group, s *broadcast.Stream, cfg helpers.BroadcastConfig) error {
	return r.transport.Broadcast(broadcast.WithStream(ctx, s), g, []*helpers.Region{r.region}, cfg)
}

func (r *ring) close() error { return errors.Join(r.region.Close(), r.transport.Close()) }
