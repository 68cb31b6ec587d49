package srdnet_test

import (
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers/srdnet"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// Short connections come and go while sends fail. Each must deliver all or give an error, and
// leave nothing behind.
func TestShortConnectionsUnderRandomFaults(t *testing.T) {
	const dialers = 8
	dials := scaled(40)
	fabric := efatest.Fabric(t)
	cfg := srdnet.Config{Device: "efa_0", ReadBuffer: 20_000, Timeout: time.Hour} // no probe or time-out will tidy up
	client := open(t, cfg)
	cfg.Device = faultyDevice
	s := listen(t, cfg)
	go serveEcho(s.listener)
	data := efatest.Pattern(10, 60_000)

	var group sync.WaitGroup
	for i := range uint64(dialers) {
		random := rand.New(rand.NewPCG(fabric.Seed(), i))
		group.Go(func() {
			for range dials {
				device := [...]string{"efa_0", faultyDevice}[random.IntN(2)]
				assert.NoError(t, fabric.FailNext(device, efasim.AnyQP, efasim.Unresponsive))
				c, err := client.DialContext(t.Context(), "srd", s.address)
				if assert.NoError(t, err) {
					echoOrLeave(t, c.(stream), data[:random.IntN(len(data))], random.IntN(3) == 0)
				}
			}
		})
	}
	group.Wait()
	eventually(t, "a connection is never forgotten", func() bool {
		return count(t, efasim.KindAH, "efa_0")+count(t, efasim.KindAH, faultyDevice) == 0
	})
	a, b := connect(t, client, listen(t, cfg))
	transfer(t, a, b, len(data))
	require.NoError(t, errors.Join(a.Close(), b.Close()))
}

func echoOrLeave(t *testing.T, c stream, data []byte, leave bool) {
	assert.NoError(t, c.SetDeadline(time.Now().Add(efatest.Patience)))
	written := start(func() error { return errors.Join(write(c, data), c.CloseWrite()) })
	want := data
	var from io.Reader = c
	if leave {
		want = data[:len(data)/4]
		from = io.LimitReader(c, int64(len(want)))
	}
	got, err := io.ReadAll(from)
	assert.NoError(t, errors.Join(err, c.Close()))
	assert.True(t, string(want) == string(got), "%d bytes of %d came back", len(got), len(want))
	if err := written(); err != nil {
		assert.ErrorIs(t, err, net.ErrClosed)
	}
}
