package srdnet_test

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/srdnet"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestEndpointCloseDeliversWhatWasWritten(t *testing.T) {
	s := listen(t, srdnet.Config{})
	data := efatest.Pattern(11, 256<<10)
	for run := range 20 {
		client := open(t, srdnet.Config{})
		a, b := connect(t, client, s)
		require.NoError(t, write(a, data))
		ended := run%2 == 0
		if ended {
			require.NoError(t, a.CloseWrite())
		}
		require.NoError(t, client.Close())

		got, err := io.ReadAll(b)
		requireSame(t, data, got)
		if ended {
			require.NoError(t, err)
		} else {
			requireOpError(t, err, "read", syscall.ECONNRESET)
		}
	}
}

func TestAProcessMayExitOnceCloseHasReturned(t *testing.T) {
	t.Parallel()
	data := efatest.Pattern(12, 1<<20)
	if efatest.IsChild(t) {
		address := efatest.Must(io.ReadAll(os.Stdin))(t)
		c := dial(t, open(t, srdnet.Config{}), string(address))
		require.NoError(t, errors.Join(write(c, data), c.Close()))
		require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGKILL))
	}
	s := listen(t, srdnet.Config{})
	child := efatest.Child(t)
	child.Stdin = strings.NewReader(s.address)
	output, err := child.CombinedOutput()
	require.ErrorContains(t, err, "killed", "%s", output)
	requireSame(t, data, efatest.Must(io.ReadAll(s.accept(t)))(t))
}

func TestCloseGivesUpOnASilentPeerAndDeliveryGoesOn(t *testing.T) {
	efatest.Fabric(t)
	client := open(t, srdnet.Config{Device: "efa_0"})
	a, b := connect(t, client, listen(t, srdnet.Config{Device: faultyDevice}))
	resume := silence(t)
	require.NoError(t, write(a, []byte("late")))

	began := time.Now()
	took := make(chan time.Duration)
	errs := make([]error, 2)
	for i := range errs {
		go func() {
			errs[i] = a.Close()
			took <- time.Since(began)
		}()
	}
	require.GreaterOrEqual(t, min(<-took, <-took), 500*time.Millisecond)
	for _, err := range append(errs, a.Close()) {
		require.ErrorIs(t, err, syscall.ETIMEDOUT)
		require.ErrorContains(t, err, "delivery goes on")
	}

	closed := start(client.Close)
	resume()
	require.NoError(t, closed())
	require.NoError(t, a.Close())
	require.Equal(t, "late", string(efatest.Must(io.ReadAll(b))(t)))
}

// breakDevice fails the QP of c's Endpoint, and returns the error with which that stops. A card may
// flush nothing until the QP is destroyed, so a dial makes the Endpoint post, and find out.
func breakDevice(t *testing.T, e *srdnet.Endpoint, c stream) error {
	require.NoError(t, srdnet.BreakQP(e))
	cause := errors.Unwrap(dialError(t, e, c.RemoteAddr().String()))
	require.ErrorAs(t, cause, new(*efa.Error))
	return cause
}

func TestEveryCloseOfAStreamThatWasCutShortFails(t *testing.T) {
	for name, data := range map[string][]byte{"bytes": []byte("lost"), "the end": nil} {
		t.Run(name, func(t *testing.T) {
			client := open(t, srdnet.Config{})
			a, _ := connect(t, client, listen(t, srdnet.Config{}))
			efatest.Pause(t)
			require.NoError(t, errors.Join(write(a, data), a.CloseWrite()))
			cause := breakDevice(t, client, a)
			for range 2 {
				requireOpError(t, a.Close(), "close", cause)
			}
			require.NoError(t, client.Close(), "the loss has been reported")
		})
	}
}

func TestCloseFailsIfEndpointCloseHasResetItsStream(t *testing.T) {
	client, s := open(t, srdnet.Config{}), listen(t, srdnet.Config{})
	endless, b := connect(t, client, s)
	ended, _ := connect(t, client, s)
	unused, _ := connect(t, client, s)
	transfer(t, endless, b, 100)
	require.NoError(t, errors.Join(write(ended, []byte("whole")), ended.CloseWrite(), client.Close()))

	requireOpError(t, readError(b), "read", syscall.ECONNRESET)
	requireOpError(t, endless.Close(), "close", net.ErrClosed)
	require.NoError(t, ended.Close())
	require.NoError(t, unused.Close())
}

func TestCloseWaitsForAsLongAsBytesKeepArriving(t *testing.T) {
	fabric := efatest.Fabric(t)
	a, b := connect(t, open(t, srdnet.Config{Device: "efa_0"}), listen(t, srdnet.Config{Device: faultyDevice}))
	data := efatest.Pattern(13, 400_000)
	require.NoError(t, fabric.LimitBandwidth(faultyDevice, len(data)))
	t.Cleanup(func() { require.NoError(t, fabric.LimitBandwidth(faultyDevice, 0)) })
	require.NoError(t, write(a, data))
	require.NoError(t, a.Close())
	cut(t, faultyDevice)
	requireSame(t, data, efatest.Must(io.ReadAll(b))(t))
}

// Each case has an Endpoint of its own, and they time out side by side.
func TestEndpointCloseReportsTheLossesThatNoOtherCallHas(t *testing.T) {
	efatest.Fabric(t)
	lose := func(c stream) { assert.NoError(t, write(c, []byte("lost"))) }
	cases := []struct {
		name       string
		use        func(stream)
		unreported bool
	}{
		{"bytes", lose, true},
		{"the end", func(c stream) { assert.NoError(t, c.CloseWrite()) }, true},
		{"nothing", func(stream) {}, false},
		{"Close only gives up", func(c stream) {
			lose(c)
			assert.ErrorContains(t, c.Close(), "delivery goes on")
		}, true},
		{"Read reports", func(c stream) {
			lose(c)
			assert.ErrorIs(t, readError(c), syscall.ETIMEDOUT)
		}, false},
		{"Write and Close report", func(c stream) {
			assert.ErrorIs(t, writeUntilError(c), syscall.ETIMEDOUT)
			assert.ErrorIs(t, c.Close(), syscall.ETIMEDOUT)
		}, false},
	}
	s := listen(t, srdnet.Config{Device: faultyDevice})
	clients, conns := make([]*srdnet.Endpoint, len(cases)), make([]stream, len(cases))
	for i := range cases {
		clients[i] = open(t, srdnet.Config{Device: "efa_0", Timeout: 2 * time.Second})
		conns[i], _ = connect(t, clients[i], s)
	}
	cut(t, faultyDevice)

	var group sync.WaitGroup
	defer group.Wait()
	for i, c := range cases {
		group.Go(func() {
			c.use(conns[i])
			err := clients[i].Close()
			if !c.unreported {
				assert.NoError(t, err, c.name)
				return
			}
			assert.ErrorIs(t, err, syscall.ETIMEDOUT, c.name)
			assert.ErrorContains(t, err, "1 of the connections could not deliver all that was written, as the one to "+s.address)
		})
	}
}

func TestCloseOwesNoEndToAPeerThatHasFinishedAndLeft(t *testing.T) {
	client, s := open(t, srdnet.Config{}), listen(t, srdnet.Config{})
	finished, b := connect(t, client, s)
	_, d := connect(t, client, s)
	transfer(t, b, finished, 100)
	require.NoError(t, write(d, []byte("the peer may have dropped this")))
	require.NoError(t, errors.Join(finished.Close(), client.Close()))

	require.NoError(t, b.Close())
	requireOpError(t, d.Close(), "close", syscall.ECONNRESET)
	require.NoError(t, s.Close())
}

func TestAFailedDeviceIsALossToo(t *testing.T) {
	client := open(t, srdnet.Config{})
	a, _ := connect(t, client, listen(t, srdnet.Config{}))
	efatest.Pause(t)
	require.NoError(t, write(a, []byte("lost")))
	_ = breakDevice(t, client, a) // Close must report it
	require.ErrorContains(t, client.Close(), "could not deliver")
}
