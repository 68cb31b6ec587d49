package srdnet_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/url"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers/srdnet"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func dialError(t testing.TB, e *srdnet.Endpoint, address string) error {
	t.Helper()
	c, err := e.DialContext(efatest.Context(t), "srd", address)
	require.True(t, c == nil, "the dial returned a connection")
	return err
}

func requireRefused(t testing.TB, e *srdnet.Endpoint, address, cause string) {
	t.Helper()
	err := dialError(t, e, address)
	requireOpError(t, err, "dial", syscall.ECONNREFUSED)
	require.ErrorContains(t, err, cause)
}

func TestOpenRefusesABadConfig(t *testing.T) {
	for cause, cfg := range map[string]srdnet.Config{
		"MaxConns is -1; use 1 to 65000":  {MaxConns: -1},
		"Backlog is 65001":                {Backlog: 65001},
		"ReadBuffer is 1023; use 1024 to": {ReadBuffer: 1023},
		"Timeout is 10ns; use 100ms to":   {Timeout: 10},
	} {
		_, err := srdnet.Open(cfg)
		require.ErrorIs(t, err, syscall.EINVAL)
		require.ErrorContains(t, err, cause)
	}
	_, err := srdnet.Open(srdnet.Config{Device: "none"})
	require.ErrorIs(t, err, efa.ErrNoDevice)
}

func TestDefaultsFollowASmallDevice(t *testing.T) {
	if !efatest.IsChild(t) {
		efatest.Fabric(t)
	}
	profiles := efatest.Profiles("c5n", "p6", "c5n")
	small := &profiles[0]
	small.MaxSQDepth = 4
	small.MaxRQDepth = 2
	small.MaxMsgSize = 1000
	small.MaxQP = 1
	small.Notifications = false
	profiles[2].MaxMsgSize = 64
	if !efatest.OwnFabric(t, efasim.Config{Devices: profiles, LockedMemory: 8 << 20}) {
		return
	}
	a, b := connect(t, open(t, srdnet.Config{}), listen(t, srdnet.Config{Device: "efa_1"}))
	transfer(t, a, b, 50_000)
	transfer(t, b, a, 50_000) // most of these find no receive posted

	_, err := srdnet.Open(srdnet.Config{})
	require.ErrorIs(t, err, syscall.ENOMEM, "the device has no second QP")
	_, err = srdnet.Open(srdnet.Config{Device: "efa_1"})
	require.ErrorIs(t, err, syscall.ENOMEM, "a second Endpoint is past the limit on locked memory")
	_, err = srdnet.Open(srdnet.Config{Device: "efa_2"})
	require.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestANilZeroOrClosedEndpointGivesErrors(t *testing.T) {
	s := listen(t, srdnet.Config{})
	copied := *s.Endpoint
	a, b := connect(t, &copied, s) // to itself
	transfer(t, a, b, 100)
	requireOpError(t, func() error { _, err := copied.DialContext(nil, "srd", s.address); return err }(), "dial", syscall.EINVAL) //nolint:staticcheck // the misuse under test
	require.NoError(t, copied.Close())

	for _, e := range []*srdnet.Endpoint{nil, {}, s.Endpoint} {
		errs := efatest.CallEveryMethod(t, e)
		requireOpError(t, errs["Listen"], "listen", net.ErrClosed)
		require.Error(t, errs["DialContext"])
		require.NoError(t, errs["Close"])
		requireOpError(t, dialError(t, e, s.address), "dial", net.ErrClosed)
	}
}

func TestAnAddressIsAHostAndPort(t *testing.T) {
	client, s := open(t, srdnet.Config{}), listen(t, srdnet.Config{})
	require.Equal(t, s.address, efatest.Must(url.Parse("http://"+s.address+"/path"))(t).Host)
	host, _, err := net.SplitHostPort(s.address)
	require.NoError(t, err)
	require.Equal(t, "srd", s.listener.Addr().Network())

	remotes := map[string]bool{}
	for _, address := range []string{s.address, " " + strings.ToUpper(s.address) + "\n", host, host + ":443"} {
		a := efatest.Own(client.DialContext(t.Context(), " TCP", address))(t)
		b := s.accept(t)
		require.Equal(t, s.listener.Addr(), a.RemoteAddr())
		require.Equal(t, s.listener.Addr(), b.LocalAddr())
		require.Equal(t, a.LocalAddr(), b.RemoteAddr())
		remotes[b.RemoteAddr().String()] = true
	}
	require.Len(t, remotes, 4, "each connection has a RemoteAddr of its own")
}

func TestDialRefusesBadArguments(t *testing.T) {
	s, long := listen(t, srdnet.Config{}), strings.Repeat(" ", 1<<20)
	for _, address := range []string{"", "host:80", s.address[1:], s.address + "x", "\x1b[2J", s.address + long} {
		err := dialError(t, s.Endpoint, address)
		require.ErrorAs(t, err, new(*net.AddrError))
		require.ErrorContains(t, err, "pass the text of the listener's Addr")
		require.NotContains(t, err.Error(), "\x1b")
		require.Less(t, len(err.Error()), 300)
	}
	for _, network := range []string{"", "udp", "srd" + long} {
		_, err := s.DialContext(t.Context(), network, s.address)
		require.ErrorAs(t, err, new(net.UnknownNetworkError))
		require.Less(t, len(err.Error()), 300)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := s.DialContext(ended, "srd", s.address)
	requireOpError(t, err, "dial", context.Canceled)

	efatest.Fabric(t) // where no card has this GID
	requireOpError(t, dialError(t, s.Endpoint, strings.Repeat("0", 32)+s.address[32:]), "dial", syscall.EINVAL)
}

func TestClosingTheListenerOnlyStopsAccepting(t *testing.T) {
	client, s := open(t, srdnet.Config{}), listen(t, srdnet.Config{})
	_, err := s.Listen()
	requireOpError(t, err, "listen", syscall.EADDRINUSE)
	a, b := connect(t, client, s)
	waiting := dial(t, client, s.address)

	require.NoError(t, s.listener.Close())
	_, err = s.listener.Accept()
	requireOpError(t, err, "accept", net.ErrClosed)
	requireOpError(t, readError(waiting), "read", syscall.ECONNRESET)
	requireRefused(t, client, s.address, "no listener")
	transfer(t, a, b, 100)

	first := s.listener
	s.listener = efatest.Own(s.Listen())(t)
	require.NoError(t, first.Close())
	a, b = connect(t, client, s)
	transfer(t, a, b, 100)
}

func TestADialPastALimitIsRefusedAtOnce(t *testing.T) {
	client, s := open(t, srdnet.Config{MaxConns: 4}), listen(t, srdnet.Config{Backlog: 2, MaxConns: 3})
	first, second := dial(t, client, s.address), dial(t, client, s.address)
	requireRefused(t, client, s.address, "Config.Backlog")
	accepted := s.accept(t)
	require.Equal(t, first.LocalAddr(), accepted.RemoteAddr())
	require.Equal(t, second.LocalAddr(), s.accept(t).RemoteAddr())

	connect(t, client, s)
	requireRefused(t, client, s.address, "raise its Config.MaxConns")
	other := listen(t, srdnet.Config{})
	connect(t, client, other)
	requireRefused(t, client, other.address, "this Endpoint has all the connections")

	require.NoError(t, errors.Join(first.Close(), accepted.Close()))
	eventually(t, "a closed connection still counts", func() bool {
		_, err := client.DialContext(t.Context(), "srd", s.address)
		return err == nil
	})
}

func TestABurstOfDialsFillsTheDefaultBacklog(t *testing.T) {
	const backlog, dials = 1024, 1500
	client, s := open(t, srdnet.Config{}), listen(t, srdnet.Config{})
	errs := make(chan error)
	for range dials {
		go func() {
			_, err := client.DialContext(t.Context(), "srd", s.address)
			errs <- err
		}()
	}
	refused := 0
	for range dials {
		if err := <-errs; err != nil {
			assert.ErrorIs(t, err, syscall.ECONNREFUSED)
			refused++
		}
	}
	require.Equal(t, dials-backlog, refused)
}

func TestEndpointCloseResetsAndWakesEverything(t *testing.T) {
	client, s := open(t, srdnet.Config{Timeout: time.Hour}), listen(t, srdnet.Config{})
	a, b := connect(t, client, s)
	read, written := start(func() error { return readError(b) }), start(func() error { return writeUntilError(b) })
	accepted := start(func() error { _, err := s.listener.Accept(); return err })
	require.NoError(t, readError(a))

	var group sync.WaitGroup
	for range 3 {
		group.Go(func() { assert.NoError(t, s.Close()) })
	}
	group.Wait()
	requireOpError(t, read(), "read", net.ErrClosed)
	requireOpError(t, written(), "write", net.ErrClosed)
	requireOpError(t, accepted(), "accept", net.ErrClosed)

	_, err := io.ReadAll(a)
	requireOpError(t, err, "read", syscall.ECONNRESET)
	requireOpError(t, a.CloseWrite(), "close", syscall.ECONNRESET)
}

func TestANewEndpointDoesNotAnswerToAnOldAddress(t *testing.T) {
	client, old := open(t, srdnet.Config{}), listen(t, srdnet.Config{})
	require.NoError(t, old.Close())
	requireRefused(t, client, old.address, "each new Endpoint has a new address")
	require.NotEqual(t, old.address, listen(t, srdnet.Config{}).address)
	requireRefused(t, client, old.address, "each new Endpoint has a new address")
}

func TestAddressHandlesAreSharedAndFreed(t *testing.T) {
	efatest.Fabric(t)
	client := open(t, srdnet.Config{Device: "efa_0"})
	var conns []net.Conn
	for range 3 {
		s := listen(t, srdnet.Config{Device: "efa_1"})
		for range 10 {
			a, b := connect(t, client, s)
			conns = append(conns, a, b)
		}
	}
	require.Equal(t, 1, count(t, efasim.KindQP, "efa_0"))
	require.Equal(t, 1, count(t, efasim.KindAH, "efa_0"))
	for _, c := range conns[2:] {
		require.NoError(t, c.Close())
	}
	transfer(t, conns[0], conns[1], 100)
	require.NoError(t, errors.Join(conns[0].Close(), conns[1].Close()))
	eventually(t, "a handle outlives its connections", func() bool {
		return count(t, efasim.KindAH, "efa_0")+count(t, efasim.KindAH, "efa_1") == 0
	})
}
