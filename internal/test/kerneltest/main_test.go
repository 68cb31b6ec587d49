//go:build kernel

package kerneltest

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/test/cardctl"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestMain(m *testing.M) {
	if line, _ := os.ReadFile("/proc/cmdline"); !bytes.Contains(line, []byte("efa_go.guest=1")) {
		fmt.Fprintln(os.Stderr, "These tests change the machine, so they run only in a guest: use make test-kernel, or go test -exec scripts/guest.")
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// run requires that a program succeeds.
func run(t *testing.T, program string, args ...string) {
	t.Helper()
	out, err := exec.Command(program, args...).CombinedOutput()
	require.NoError(t, err, "%s %q: %s", program, args, out)
}

const nobody = 65534

// becomeNobody drops root, and with it CAP_IPC_LOCK, in all threads and for good.
func becomeNobody(t *testing.T) {
	require.True(t, efatest.IsChild(t))
	require.NoError(t, syscall.Setresuid(nobody, nobody, nobody))
}

// failure returns the error of a call that must fail.
func failure[T any](_ T, err error) error { return err }

// pair is a node on each of two cards. The tests move data by send and RDMA read, which
// every release of rdma-core has.
type pair struct {
	t        *testing.T
	a, b     *efatest.Node
	toA, toB efa.Dest
}

func newPair(t *testing.T) pair {
	a, b := efatest.NewNode(t, efatest.Config{Device: "efa_0"}), efatest.NewNode(t, efatest.Config{Device: "efa_1"})
	return pair{t, a, b, b.Resolve(a), a.Resolve(b)}
}

// send has b's card write data to dst.
func (p pair) send(dst efa.SGE, data []byte) {
	p.t.Helper()
	copy(p.a.Buf, data)
	require.NoError(p.t, p.b.QP.PostRecv(efa.Recv(0, dst)))
	require.NoError(p.t, p.a.QP.PostSend(efa.Send(0, p.toB, p.a.SGE(0, len(data)))))
	p.a.Complete(1)
	p.b.Complete(1)
}

// read returns what b's card finds in src.
func (p pair) read(src efa.Remote) []byte {
	p.t.Helper()
	require.NoError(p.t, p.a.QP.PostSend(efa.Read(0, p.toB, src, p.a.SGE(0, int(src.Len)))))
	p.a.Complete(1)
	return bytes.Clone(p.a.Buf[:src.Len])
}

// requireShared requires that the CPU, in view, and b's card, in mr, see each other's writes.
func (p pair) requireShared(mr *efa.MR, view []byte) {
	p.t.Helper()
	size := min(len(view), 8000)
	at := len(view) - size
	copy(view[at:], efatest.Pattern(1, size))
	require.Equal(p.t, view[at:], p.read(efatest.Must(mr.Remote().Slice(at, size))(p.t)))
	p.send(efatest.Must(mr.SGE(at, size))(p.t), efatest.Pattern(2, size))
	require.Equal(p.t, efatest.Pattern(2, size), view[at:])
}

func openCard(t *testing.T, device string) *cardctl.Card { return efatest.Own(cardctl.Open(device))(t) }
