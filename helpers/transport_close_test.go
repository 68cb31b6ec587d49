package helpers_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestAPeerThatClosesIsNoticedAfterItsNotices(t *testing.T) {
	for _, wholeTransport := range []bool{false, true} {
		ctx, r := efatest.Context(t), newRoute(t, false, patient, nearDevices, farDevices, 1)
		remote := r.far.region.Remote()
		waiting := background(func() error { return r.near.link.Wait(ctx, 100) })
		for tag := range helpers.Tag(50) {
			require.NoError(t, r.far.link.Notify(ctx, 1+tag))
		}
		if wholeTransport {
			require.NoError(t, cmp.Or(r.far.region.Close(), r.far.Close()))
		} else {
			require.NoError(t, r.far.link.Close())
		}

		require.ErrorIs(t, <-waiting, helpers.ErrPeerClosed)
		for tag := range helpers.Tag(50) {
			require.Equal(t, 1+tag, efatest.Must(r.near.link.Next(ctx))(t))
		}
		<-r.near.link.Done()
		for _, err := range []error{errorOf(r.near.link.Next(ctx)), r.near.link.Notify(ctx, 1), r.movePart(ctx, remote, helpers.TransferConfig{}), r.near.link.Err()} {
			require.ErrorIs(t, err, helpers.ErrPeerClosed)
			require.ErrorIs(t, err, helpers.ErrPeerGone)
		}
	}
}

func TestClosingOnANoticeDoesNotFailItsSender(t *testing.T) {
	ctx, near, far := efatest.Context(t), openHost(t, patient, nearDevices[:2]), openHost(t, patient, farDevices[:2])
	for range scaled(160) {
		connectHosts(t, near, far)
		closed := background(func() error { return cmp.Or(far.link.Wait(ctx, 1), far.link.Close()) })
		require.NoError(t, cmp.Or(near.link.Notify(ctx, 1), near.link.Close(), <-closed))
	}
}

func TestAPeerThatClosedDuringACutIsNoticedAfterIt(t *testing.T) {
	if !inBackground(t, usualFabric) {
		return
	}
	ctx := efatest.Context(t)
	for _, call := range []func(*route) error{
		func(r *route) error { return r.move(ctx, helpers.TransferConfig{}) },
		func(r *route) (err error) { // its card acknowledges them until its refusal comes
			eventually(t, func() bool { err = r.near.link.Notify(ctx, 1); return err != nil })
			return err
		},
	} {
		r := newRoute(t, false, patient, nearDevices[:1], farDevices[:1], 1)
		heal := cutLinks(t, nearDevices[0])
		require.NoError(t, r.far.link.Close())
		heal()
		require.ErrorIs(t, call(r), helpers.ErrPeerClosed)
	}
}

func TestLinksToDeadPeersShareAFence(t *testing.T) {
	if !inBackground(t, usualFabric) {
		return
	}
	near, far := openHost(t, patient, nearDevices[:2]), openHost(t, patient, farDevices[:2])
	var links []*helpers.Link
	for range 100 {
		connectHosts(t, near, far)
		links = append(links, near.link)
	}
	silence(t, forever, farDevices[:2]...)
	for _, link := range links {
		require.NoError(t, link.Close())
	}
	for _, device := range near.Stats().Devices {
		require.EqualValues(t, 1, device.Fences)
	}
	eventually(t, func() bool { return countObjects(t, efasim.KindAH, nearDevices[0]) == 0 })
}

// startWriter links h to a child process, which runs serveAsWriter, and returns a conn to it.
func startWriter(t *testing.T, h *host) (*exec.Cmd, net.Conn) {
	t.Helper()
	listener := efatest.Own(net.Listen("tcp", "127.0.0.1:0"))(t)
	child := efatest.Child(t, "PARENT="+listener.Addr().String())
	require.NoError(t, child.Start())
	require.NoError(t, listener.(*net.TCPListener).SetDeadline(time.Now().Add(efatest.Patience)))
	conn := efatest.Own(listener.Accept())(t)
	h.link = efatest.Must(h.Connect(efatest.Context(t), conn))(t)
	return child, conn
}

// serveAsWriter starts a long transfer with each record that comes, sends a tag, and answers with the
// transfer's error.
func serveAsWriter(t *testing.T) {
	conn := efatest.Own(net.Dial("tcp", os.Getenv("PARENT")))(t)
	r := &route{near: openHost(t, trickle, nearDevices), write: canWrite(t)}
	r.near.register(t, efatest.Pattern(1, 1<<20), fullAccess)
	r.near.link = efatest.Must(r.near.Connect(efatest.Context(t), conn))(t)
	for records := json.NewDecoder(conn); ; {
		var remote helpers.RemoteRegion
		if records.Decode(&remote) != nil {
			return
		}
		start := func(segments []helpers.Segment) (*helpers.Transfer, error) {
			if r.write {
				return r.near.link.StartWrite(t.Context(), remote, r.near.region, segments, helpers.TransferConfig{})
			}
			return r.near.link.StartRead(t.Context(), r.near.region, remote, segments, helpers.TransferConfig{})
		}
		endless := efatest.Must(start(slices.Repeat([]helpers.Segment{{Len: remote.Len()}}, 200_000)))(t)
		_ = r.movePart(t.Context(), remote, helpers.TransferConfig{Tag: 1}) // the parent waits for its tag, and may freeze it first
		err := endless.Wait()
		require.Error(t, err)
		require.NoError(t, json.NewEncoder(conn).Encode(err.Error()))
	}
}

// It runs on the real driver too, where it is the test of a fence.
func TestAFrozenPeerWritesNothingWhenItThaws(t *testing.T) {
	if efatest.IsChild(t) {
		serveAsWriter(t)
		return
	}
	ctx, h := efatest.Context(t), openHost(t, impatient, farDevices)
	h.register(t, make([]byte, 4096), fullAccess)
	child, conn := startWriter(t, h)
	errs := json.NewDecoder(conn)
	for _, c := range []struct {
		lend     func() (helpers.RemoteRegion, func())
		childErr string
	}{
		{func() (helpers.RemoteRegion, func()) {
			lease := h.lease(t)
			return lease.Remote(), func() { require.NoError(t, lease.Close()) }
		}, "closed the Lease"},
		{func() (helpers.RemoteRegion, func()) {
			return h.region.Remote(), func() {
				err := h.link.Wait(ctx, 2)
				require.ErrorIs(t, err, helpers.ErrPeerGone)
				require.ErrorContains(t, err, "process has not answered")
			}
		}, "had found this host gone"},
		{func() (helpers.RemoteRegion, func()) {
			return h.region.Remote(), func() { require.NoError(t, h.link.Close()) }
		}, "closed the link"},
	} {
		remote, takeBack := c.lend()
		require.NoError(t, cmp.Or(json.NewEncoder(conn).Encode(remote), h.link.Wait(ctx, 1)))
		fences := h.totals().Fences
		require.NoError(t, child.Process.Signal(syscall.SIGSTOP))
		var status syscall.WaitStatus
		efatest.Must(syscall.Wait4(child.Process.Pid, &status, syscall.WUNTRACED, nil))(t)

		takeBack()
		clear(h.buf)

		require.Greater(t, h.totals().Fences, fences)
		require.NoError(t, child.Process.Signal(syscall.SIGCONT))
		var childErr string
		require.NoError(t, errs.Decode(&childErr))
		require.Contains(t, childErr, c.childErr)
		require.Equal(t, len(h.buf), bytes.Count(h.buf, []byte{0}), "a write landed")
	}
	require.NoError(t, cmp.Or(conn.(*net.TCPConn).CloseWrite(), child.Wait()))
}
