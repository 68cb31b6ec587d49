package srdnet_test

import (
	"cmp"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers/srdnet"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// Only tests that inject faults name a device. The others take whatever cards there are.
const faultyDevice = "efa_1"

func TestMain(m *testing.M) {
	efasim.Main(m, efasim.Config{Devices: efatest.Profiles("p6", "p6", "c5n", "c5n")})
}

// scaled shrinks a size or a count under -short, which is for the race detector.
func scaled(n int) int {
	if testing.Short() {
		return n / 4
	}
	return n
}

// open gives an Endpoint a time-out that no busy machine reaches, unless cfg has one.
func open(t testing.TB, cfg srdnet.Config) *srdnet.Endpoint {
	t.Helper()
	cfg.Timeout = cmp.Or(cfg.Timeout, 2*time.Minute)
	return efatest.Own(srdnet.Open(cfg))(t)
}

type server struct {
	*srdnet.Endpoint
	listener net.Listener
	address  string
}

func listen(t testing.TB, cfg srdnet.Config) server {
	t.Helper()
	e := open(t, cfg)
	l := efatest.Own(e.Listen())(t)
	return server{e, l, l.Addr().String()}
}

type stream interface {
	net.Conn
	CloseWrite() error
}

// own closes c with the test, when its peer may be gone, and fails any call that would otherwise hang.
func own(t testing.TB, c net.Conn, err error) stream {
	t.Helper()
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	require.NoError(t, c.SetDeadline(time.Now().Add(4*efatest.Patience)))
	return c.(stream)
}

func dial(t testing.TB, e *srdnet.Endpoint, address string) stream {
	t.Helper()
	c, err := e.DialContext(t.Context(), "srd", address)
	return own(t, c, err)
}

func (s server) accept(t testing.TB) stream {
	t.Helper()
	c, err := s.listener.Accept()
	return own(t, c, err)
}

func connect(t testing.TB, e *srdnet.Endpoint, s server) (dialed, accepted stream) {
	t.Helper()
	return dial(t, e, s.address), s.accept(t)
}

// pipe connects two new Endpoints.
func pipe(t testing.TB, cfg srdnet.Config) (dialed, accepted stream) {
	t.Helper()
	return connect(t, open(t, cfg), listen(t, cfg))
}

// start runs f in a goroutine, and returns the function that waits for its error.
func start(f func() error) (wait func() error) {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return func() error { return <-done }
}

func write(c net.Conn, data []byte) error {
	_, err := c.Write(data)
	return err
}

func readError(c net.Conn) error {
	_, err := c.Read(make([]byte, 1))
	return err
}

// writeUntilError is for a connection whose peer is gone, which a first Write cannot know.
func writeUntilError(c net.Conn) (err error) {
	for err == nil {
		err = write(c, make([]byte, 4096))
	}
	return err
}

// transfer requires that size bytes get from one end to the other.
func transfer(t testing.TB, from, to net.Conn, size int) {
	t.Helper()
	want, got := efatest.Pattern(byte(size), size), make([]byte, size)
	written := start(func() error { return write(from, want) })
	efatest.Must(io.ReadFull(to, got))(t)
	require.NoError(t, written())
	requireSame(t, want, got)
}

func requireSame(t testing.TB, want, got []byte) {
	t.Helper()
	require.True(t, string(want) == string(got), "%d bytes were written, and the %d that were read differ", len(want), len(got))
}

// requireOpError requires the shape of TCP's errors.
func requireOpError(t testing.TB, err error, op string, target error) {
	t.Helper()
	require.ErrorIs(t, err, target)
	require.IsType(t, &net.OpError{}, err)
	opErr, _ := errors.AsType[*net.OpError](err)
	require.Equal(t, [2]string{op, "srd"}, [2]string{opErr.Op, opErr.Net})
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for limit := time.Now().Add(efatest.Patience); !done(); time.Sleep(2 * time.Millisecond) {
		require.True(t, time.Now().Before(limit), what)
	}
}

// count returns how many objects of a kind are open on an emulated device.
func count(t testing.TB, kind efasim.Kind, device string) (n int) {
	t.Helper()
	for _, object := range efatest.Must(efatest.Fabric(t).Objects())(t) {
		if object.Kind == kind && object.Device == device {
			n++
		}
	}
	return n
}

// cardsByPart groups the devices' names by the kind of card.
func cardsByPart(t testing.TB) map[uint32][]string {
	t.Helper()
	parts := map[uint32][]string{}
	for _, device := range efatest.Must(efa.Devices())(t) {
		part := efatest.Must(efatest.Own(device.Open())(t).QueryDevice())(t).VendorPartID
		parts[part] = append(parts[part], device.Name)
	}
	require.NotEmpty(t, parts, "no EFA device")
	return parts
}
