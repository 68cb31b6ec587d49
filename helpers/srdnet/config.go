package srdnet

import (
	"cmp"
	"fmt"
	"syscall"
	"time"

	"github.com/efa-go/verbs/efa"
)

// Config describes an [Endpoint]. A zero field is the default, and two Endpoints need not
// agree on any. The struct may gain fields.
type Config struct {
	// Device is a name for [efa.Open]. The default is the first EFA device.
	Device string
	// Direct uses the direct path. See [efa.CQExConfig].
	Direct bool
	// MaxConns is the most connections, dialed and accepted together: 4,096 by default,
	// and 65,000 at most. One counts until it is closed and its last bytes have arrived.
	MaxConns int
	// Backlog is the most connections that wait for Accept, 1,024 by default.
	Backlog int
	// ReadBuffer is the most unread bytes that one connection holds, after which its peer's
	// Write blocks: 1 MiB by default, and from 1 KiB to 16 MiB. Only unread bytes take memory.
	ReadBuffer int
	// Timeout is how long a peer may stay silent before a dial or a connection fails, whether
	// busy or idle: 10 seconds by default, and from 100 ms to 24 hours.
	Timeout time.Duration
}

// maxConns is less than the number of URL ports, since each dialed connection needs its own.
const maxConns = 65000

func (cfg *Config) setDefaults() error {
	return cmp.Or(
		setDefault("MaxConns", &cfg.MaxConns, 4096, 1, maxConns),
		setDefault("Backlog", &cfg.Backlog, 1024, 1, maxConns),
		setDefault("ReadBuffer", &cfg.ReadBuffer, 1<<20, 1<<10, 16<<20),
		setDefault("Timeout", &cfg.Timeout, 10*time.Second, 100*time.Millisecond, 24*time.Hour))
}

func setDefault[T int | time.Duration](name string, field *T, fallback, low, high T) error {
	*field = cmp.Or(*field, fallback)
	if *field < low || *field > high {
		return &efa.Error{Op: opOpen, Errno: syscall.EINVAL,
			Cause: fmt.Sprintf("%s is %v; use %v to %v, or 0 for %v", name, *field, low, high, fallback)}
	}
	return nil
}
