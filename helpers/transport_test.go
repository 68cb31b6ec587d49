package helpers_test

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"reflect"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
	"github.com/efa-go/verbs/internal/test/grouptest"
)

func TestOpenTransportRefusals(t *testing.T) {
	efatest.Fabric(t)
	one := nearDevices[:1]
	for want, cfg := range map[string]helpers.TransportConfig{
		"nowhere":                 {Devices: []string{"efa_0", "nowhere"}},
		"has efa_0 twice":         {Devices: []string{"efa_0", " EFA_0 "}},
		"the limit is 64":         {Devices: make([]string, 65)},
		"ChunkSize is -1":         {Devices: one, ChunkSize: -1},
		"use 1 to 1073741824":     {Devices: one, ChunkSize: 1<<30 + 1},
		"less than one chunk":     {Devices: one, ChunkSize: 2, MaxInFlight: 1},
		"MaxInFlight is -1":       {Devices: one, MaxInFlight: -1},
		"Timeout -1s":             {Devices: one, Timeout: -time.Second},
		"QueueDepth is -1":        {Devices: one, QueueDepth: -1},
		"QueueDepth is 100000000": {Devices: one, QueueDepth: 100000000},
	} {
		_, err := helpers.OpenTransport(cfg)
		assert.ErrorContains(t, err, want)
	}
	require.Zero(t, countObjects(t, efasim.KindQP, "efa_0"))
}

func TestTransportStaysOpenForItsRegions(t *testing.T) {
	r := newRoute(t, false, trickle, nearDevices, farDevices, 4096)
	require.ErrorIs(t, r.near.Close(), syscall.EBUSY)
	require.NoError(t, r.move(efatest.Context(t), helpers.TransferConfig{}))

	require.NoError(t, r.near.region.Close())
	require.NoError(t, r.near.region.Close())
	require.NoError(t, r.near.Close())
	require.ErrorIs(t, r.near.link.Notify(efatest.Context(t), 1), efa.ErrClosed)
}

func TestNilAndClosedTransportsGiveErrors(t *testing.T) {
	ctx, r := efatest.Context(t), newRoute(t, false, trickle, nearDevices[:1], farDevices[:1], 1)
	var noContext context.Context
	require.ErrorIs(t, r.move(noContext, helpers.TransferConfig{}), syscall.EINVAL)
	require.ErrorIs(t, r.near.link.Wait(noContext, 1), syscall.EINVAL)
	require.NoError(t, errors.Join(r.near.region.Close(), r.near.Close()))

	for _, transport := range []*helpers.Transport{nil, {}, r.near.Transport} {
		_, registerErr := transport.Register(make([]byte, 1), 0)
		_, connectErr := transport.Connect(ctx, nil)
		_, joinErr := transport.Join(ctx, helpers.Group{})
		for _, err := range []error{registerErr, connectErr, joinErr} {
			assert.ErrorIs(t, err, efa.ErrClosed)
		}
		assert.NoError(t, transport.Close())
	}
	for _, link := range []*helpers.Link{nil, {}, r.near.link} {
		assert.ErrorIs(t, link.Write(ctx, helpers.RemoteRegion{}, nil, helpers.TransferConfig{}), efa.ErrClosed)
		assert.ErrorIs(t, link.Wait(ctx, 1), efa.ErrClosed)
		assert.LessOrEqual(t, len(link.Paths()), 1)
		assert.NoError(t, link.Close())
	}
	for _, region := range []*helpers.Region{nil, {}, r.near.region} {
		_, err := region.Remote().Slice(0, 0)
		assert.ErrorContains(t, err, "the RemoteRegion is empty")
		assert.NoError(t, region.Close())
	}
}

func TestNoMethodOfANilOrZeroHandlePanics(t *testing.T) {
	for _, errs := range []map[string]error{
		efatest.CallEveryMethod[helpers.Transport](t, nil), efatest.CallEveryMethod(t, new(helpers.Transport)),
		efatest.CallEveryMethod[helpers.Link](t, nil), efatest.CallEveryMethod(t, new(helpers.Link)),
		efatest.CallEveryMethod[helpers.Region](t, nil), efatest.CallEveryMethod(t, new(helpers.Region)),
		efatest.CallEveryMethod[helpers.Lease](t, nil), efatest.CallEveryMethod(t, new(helpers.Lease)),
		efatest.CallEveryMethod[helpers.Offer](t, nil), efatest.CallEveryMethod(t, new(helpers.Offer)),
		efatest.CallEveryMethod[helpers.Transfer](t, nil), efatest.CallEveryMethod(t, new(helpers.Transfer)),
	} {
		for method, err := range errs {
			require.Equal(t, method == "Close", err == nil, "%s: %v", method, err)
		}
	}
}

// copyOf is new(*handle), which go vet would flag.
func copyOf[T any](t *testing.T, handle *T) *T {
	require.Equal(t, reflect.TypeFor[[0]sync.Mutex](), reflect.TypeFor[T]().Field(0).Type, "go vet flags a copy of %T only if it has a lock", handle)
	return new(*handle)
}

func TestACopyOfAHandleIsTheSameHandle(t *testing.T) {
	ctx, r := efatest.Context(t), newRoute(t, false, trickle, nearDevices, farDevices, 4096)
	transport, link, region := copyOf(t, r.near.Transport), copyOf(t, r.near.link), copyOf(t, r.near.region)
	transfer := efatest.Must(link.StartRead(ctx, region, r.far.region.Remote(), scatter(4, 1024), helpers.TransferConfig{}))(t)
	require.NoError(t, cmp.Or(copyOf(t, transfer).Wait(), transfer.Wait()))

	require.NoError(t, cmp.Or(link.Close(), r.near.link.Close(), region.Close(), r.near.region.Close(), transport.Close(), r.near.Close()))
	require.ErrorIs(t, r.near.link.Notify(ctx, 1), efa.ErrClosed)
}

func TestEverythingClosesAfterTheDeviceIsLost(t *testing.T) {
	if !efatest.IsChild(t) {
		efatest.Run(t, efatest.Child(t, "EFASIM=off"))
		return
	}
	descriptors := func() int { return len(efatest.Must(os.ReadDir("/proc/self/fd"))(t)) }
	var after []int
	for range 2 { // the first time opens what a process keeps
		fabric := efatest.Must(efasim.Start(efasim.Config{}))(t)
		ctx, r := efatest.Context(t), newRoute(t, false, impatient, []string{"efa_0"}, []string{"efa_1"}, 4096)
		fabric.Pause()
		transfer := r.start(ctx, t, helpers.TransferConfig{})
		require.NoError(t, fabric.Close())

		require.Error(t, transfer.Wait())
		require.NoError(t, ctx.Err())
		require.NoError(t, cmp.Or(r.near.region.Close(), r.near.Close(), r.far.region.Close(), r.far.Close()))
		after = append(after, descriptors())
	}
	require.Equal(t, after[0], after[1])
	requireNoWorkers(t)
}

func TestClosingRacesWithEverything(t *testing.T) {
	for range 10 {
		ctx, r := efatest.Context(t), newRoute(t, false, trickle, nearDevices[:2], farDevices[:2], 16<<10)
		var all sync.WaitGroup
		for _, use := range []func() error{
			func() error { return r.move(ctx, helpers.TransferConfig{Tag: 1}) },
			func() error { return r.near.link.Notify(ctx, 2) },
			func() error { return r.near.link.Wait(ctx, 3) },
		} {
			all.Go(func() {
				for use() == nil {
					continue
				}
			})
		}
		require.NoError(t, r.far.link.Wait(ctx, 1))
		for range 2 {
			all.Go(func() { assert.NoError(t, r.near.link.Close()) })
			all.Go(func() { assert.NoError(t, errors.Join(r.near.region.Close(), r.near.Close())) })
		}
		all.Wait()
		require.NoError(t, ctx.Err())
	}
}

func TestConnectTransportToAStranger(t *testing.T) {
	h := openHost(t, trickle, nearDevices[:1])
	for want, reply := range map[string]string{
		`starts with "GET / "`: "GET / HTTP/1.1\r\n",
		"upgrade all hosts":    "EFAT\x01\x01",
		"counts 65 devices":    "EFAT\x03\x41",
		"sent 3 of 64 bytes":   "EFAT\x03\x01abc",
		"sent 0 of 6 bytes":    "",
	} {
		listener := efatest.Own(net.Listen("tcp", "127.0.0.1:0"))(t)
		stranger := efatest.Own(net.Dial("tcp", listener.Addr().String()))(t)
		efatest.Must(io.WriteString(stranger, reply))(t)
		require.NoError(t, stranger.(*net.TCPConn).CloseWrite())

		_, err := h.Connect(efatest.Context(t), efatest.Own(listener.Accept())(t))
		assert.ErrorContains(t, err, want)
	}
}

func TestBothSidesLearnThatOneCannotMakeItsHandles(t *testing.T) {
	profiles := efatest.Profiles("p5", "p5", "p5")
	profiles[0].MaxAH = 1
	if !efatest.OwnFabric(t, efasim.Config{Devices: profiles}) {
		return
	}
	ctx, poor, rich := efatest.Context(t), openHost(t, trickle, []string{"efa_0"}), openHost(t, trickle, []string{"efa_1", "efa_2"})
	left, right := net.Pipe()
	stores := openGroups(t, 2)
	for _, meet := range []func(*host) error{
		func(h *host) error {
			_, err := h.Connect(ctx, map[*host]net.Conn{poor: left, rich: right}[h])
			return err
		},
		func(h *host) error { _, err := h.Join(ctx, stores[map[*host]int{rich: 0, poor: 1}[h]]); return err },
	} {
		told := background(func() error { return meet(rich) })
		require.ErrorIs(t, meet(poor), syscall.ENOMEM)
		require.ErrorContains(t, <-told, "see its error")
		require.Zero(t, countObjects(t, efasim.KindAH, "efa_0")+countObjects(t, efasim.KindAH, "efa_1"))
	}
}

func TestJoinLinksEveryRankToEveryOther(t *testing.T) {
	const share = 1024
	ctx, devices := efatest.Context(t), [][]string{nearDevices, farDevices[:1], farDevices[1:]}
	var ranks sync.WaitGroup
	for rank, g := range openGroups(t, len(devices)) {
		h := openHost(t, trickle, devices[rank])
		h.register(t, make([]byte, share), efa.AccessLocalWrite)
		offered := efatest.Own(h.Register(efatest.Pattern(byte(rank), share), efa.AccessRemoteRead))(t)
		ranks.Go(func() {
			remotes, gatherErr := helpers.AllGather(ctx, g, offered.Remote())
			links, err := h.Join(ctx, g)
			assert.NoError(t, errors.Join(gatherErr, err))
			assert.Len(t, links, g.Size)
			for peer, link := range links {
				assert.NoError(t, link.Read(ctx, h.region, remotes[peer], helpers.TransferConfig{Tag: helpers.Tag(1 + rank)}))
				assert.Equal(t, efatest.Pattern(byte(peer), share), h.buf)
			}
			for peer, link := range links {
				assert.NoError(t, link.Wait(ctx, helpers.Tag(1+peer)))
			}
		})
	}
	ranks.Wait()
}

func TestClosingATransportEndsConnectAndJoin(t *testing.T) {
	ctx, h := efatest.Context(t), openHost(t, trickle, nearDevices[:1])
	conn, stranger := net.Pipe()
	g := openGroups(t, 2)[0]
	connected := background(func() error { return errorOf(h.Connect(ctx, conn)) })
	joined := background(func() error { return errorOf(h.Join(ctx, g)) })
	efatest.Must(stranger.Read(make([]byte, 1)))(t)
	grouptest.AwaitCall(t, g, 0)

	require.NoError(t, h.Close())
	require.ErrorIs(t, <-connected, efa.ErrClosed)
	require.ErrorIs(t, <-joined, efa.ErrClosed)
	require.NoError(t, ctx.Err())
}
