package helpers_test

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestRegisterFuncChecksWhatItIsGiven(t *testing.T) {
	efatest.Fabric(t)
	h, buf := openHost(t, trickle, nearDevices), make([]byte, 64)
	foreign := efatest.NewNode(t, efatest.Config{}).MR
	calls := 0
	for want, register := range map[string]func(*efa.PD) (*efa.MR, error){
		"the function is nil":    nil,
		"returned no open MR":    func(*efa.PD) (*efa.MR, error) { return nil, nil },
		"of the PD that it was":  func(*efa.PD) (*efa.MR, error) { return foreign, nil },
		"the MR of efa_1 has 62": func(pd *efa.PD) (*efa.MR, error) { calls++; return pd.RegMR(buf[calls:], 0) },
		"at least one byte":      func(pd *efa.PD) (*efa.MR, error) { return pd.RegMR(nil, 0) },
	} {
		_, err := h.RegisterFunc(register)
		assert.ErrorContains(t, err, want)
	}
	require.False(t, foreign.Closed())
}

func TestAPanicInRegisterFuncLeavesNothingOpen(t *testing.T) {
	h := openHost(t, trickle, nearDevices)
	var made []*efa.MR
	require.Panics(t, func() {
		_, _ = h.RegisterFunc(func(pd *efa.PD) (*efa.MR, error) {
			if len(made) == len(h.Stats().Devices)-1 {
				panic("on the last device")
			}
			made = append(made, efatest.Must(pd.RegMR(make([]byte, 1), 0))(t))
			return made[len(made)-1], nil
		})
	})
	require.False(t, slices.ContainsFunc(made, func(mr *efa.MR) bool { return !mr.Closed() }))
	require.NoError(t, h.Close())
}

func TestTheLockedMemoryFigureCountsEveryDevice(t *testing.T) {
	if !efatest.OwnFabric(t, efasim.Config{Devices: efatest.Profiles("p5", "p5", "p5", "p5"), LockedMemory: 3 << 20}) {
		return
	}
	h := openHost(t, trickle, nearDevices)
	require.NoError(t, syscall.Setrlimit(unix.RLIMIT_MEMLOCK, &syscall.Rlimit{Cur: 1, Max: 1}))
	if os.Getuid() == 0 { // whom the limit does not bind
		require.NoError(t, syscall.Seteuid(65534))
	}
	_, err := h.Register(make([]byte, 2<<20), 0)
	require.NoError(t, syscall.Seteuid(os.Getuid()))
	require.ErrorIs(t, err, syscall.ENOMEM)
	require.Regexp(t, `on 4 devices the buffer takes 8192 KiB; .* would need 8[2-9]\d\d KiB`, err.Error())
}

func TestABufferOverTheLimitOfOneMR(t *testing.T) {
	const size = 100_000
	profiles := efatest.Profiles("p5", "p5", "p5", "p5")
	profiles[0].MaxMRSize = 10_000
	profiles[3].MaxMRSize = 7001
	if !efatest.OwnFabric(t, efasim.Config{Devices: profiles}) {
		return
	}
	ctx := efatest.Context(t)
	r := newRoute(t, canWrite(t), helpers.TransportConfig{ChunkSize: 4096}, []string{"efa_0", "efa_1"}, []string{"efa_2", "efa_3"}, size)
	var remote helpers.RemoteRegion
	require.NoError(t, remote.UnmarshalText(efatest.Must(r.far.region.Remote().MarshalText())(t)))
	require.Equal(t, []int{size, size}, []int{remote.Len(), r.near.region.Len()})
	require.NoError(t, r.movePart(ctx, remote, helpers.TransferConfig{}))
	r.requireWhole(t)

	for span, parts := range map[[2]int]int{{6999, 30_000}: 6, {7001, 7001}: 1, {7001, 7002}: 2, {size, 0}: 1} {
		clear(r.dst())
		part := efatest.Must(remote.Slice(span[0], span[1]))(t)
		require.Len(t, efatest.Must(part.MarshalBinary())(t), 41+parts*2*20)
		require.NoError(t, r.movePart(ctx, part, helpers.TransferConfig{Offset: 5}))
		require.True(t, bytes.Equal(r.expected([]helpers.Segment{{Remote: span[0], Len: span[1]}}, 5), r.dst()), span)
	}
	clear(r.dst())
	segments := scatter(100, 1000)
	require.NoError(t, efatest.Must(r.tryStart(ctx, segments, helpers.TransferConfig{}))(t).Wait())
	require.True(t, bytes.Equal(r.expected(segments, 0), r.dst()))
	requireInvalid(t, errorOf(r.near.Register(make([]byte, 4096*10_000+1), 0)), "use several Regions")
}

func TestFlushReadsThroughEveryDevice(t *testing.T) {
	ctx, h := efatest.Context(t), openHost(t, trickle, nearDevices)
	for counter, access := range map[string]efa.AccessFlags{"rdma_read_bytes": fullAccess, "send_bytes": efa.AccessLocalWrite | efa.AccessRemoteWrite} {
		h.register(t, efatest.Pattern(1, 100), access)
		before := h.hardwareCounts(t, counter)
		require.NoError(t, h.region.Flush(ctx))
		require.Equal(t, efatest.Pattern(1, 100), h.buf)
		for i := range before {
			eventually(t, func() bool { return h.hardwareCounts(t, counter)[i] > before[i] })
		}
	}
}

func TestFlushWaitsForEveryDevice(t *testing.T) {
	h := openHost(t, trickle, nearDevices)
	h.register(t, make([]byte, 1), fullAccess)
	release := stall(t, nearDevices[3])
	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, h.region.Flush(brief), context.DeadlineExceeded)
	release()
	require.NoError(t, h.region.Flush(efatest.Context(t)))

	cutLinks(t, nearDevices[3])
	require.NoError(t, h.region.Flush(efatest.Context(t)), "what came through a device that has failed is long there")
}

// pausingContext holds up the call that asks for its deadline, as the scheduler might.
type pausingContext struct {
	context.Context
	asked chan struct{}
	pause time.Duration
}

func (c pausingContext) Deadline() (time.Time, bool) {
	close(c.asked)
	time.Sleep(c.pause)
	return c.Context.Deadline()
}

// A device's first flush makes an address handle, which would keep the device from closing.
func TestCloseDuringAFlushFreesTheDevices(t *testing.T) {
	for i := range scaled(40) {
		pause := time.Duration(i) * 250 * time.Microsecond
		h := openHost(t, trickle, nearDevices)
		h.register(t, make([]byte, 1), fullAccess)
		ctx := pausingContext{efatest.Context(t), make(chan struct{}), pause}
		flushed := background(func() error { return h.region.Flush(ctx) })
		<-ctx.asked
		require.NoError(t, h.region.Close())
		require.NoError(t, h.Close())
		require.NoError(t, <-flushed)
	}
}

func TestARemoteRegionTravelsAsJSON(t *testing.T) {
	h := openHost(t, trickle, nearDevices)
	h.register(t, make([]byte, 1), fullAccess)
	for _, want := range []helpers.RemoteRegion{h.region.Remote(), {}} {
		got := h.region.Remote()
		require.NoError(t, json.Unmarshal(efatest.Must(json.Marshal(want))(t), &got))
		require.Equal(t, want, got)
	}

	got, long := h.region.Remote(), bytes.Repeat([]byte("A"), 32<<20)
	for _, err := range []error{got.UnmarshalText(long), got.UnmarshalBinary(long), (*helpers.RemoteRegion)(nil).UnmarshalBinary(nil)} {
		require.ErrorIs(t, err, syscall.EINVAL)
		require.Less(t, len(err.Error()), 300)
	}
	require.Equal(t, h.region.Remote(), got)
}
