//go:build linux && cgo && (amd64 || arm64)

package verbs_test

import (
	"errors"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"

	"github.com/efa-go/verbs"
)

// pollEx is poll through the extended interface.
func (l *loopback) pollEx() bool {
	err := verbs.StartPoll(l.cqEx, &verbs.PollCQAttr{})
	if errors.Is(err, syscall.ENOENT) {
		return false
	}
	check(err)
	if must(verbs.WCReadOpcode(l.cqEx)) == verbs.WCRecv && must(verbs.WCReadByteLen(l.cqEx)) == 0 || l.cqEx.Status != verbs.WCSuccess {
		panic("a bad completion")
	}
	check(verbs.EndPoll(l.cqEx))
	return true
}

func TestTheDataPathDoesNotAllocate(t *testing.T) {
	l := newLoopback(t)
	inbox := make([]byte, 16)
	mr := destroyLater(t, verbs.DeregMR, must(verbs.RegMR(l.pd, uintptr(unsafe.Pointer(&inbox[0])), 16, verbs.AccessLocalWrite)))
	outbox := []byte("classic")
	from := destroyLater(t, verbs.DeregMR, must(verbs.RegMR(l.pd, uintptr(unsafe.Pointer(&outbox[0])), 7, 0)))
	recv := receiveInto(mr)
	send := &verbs.SendWR{Opcode: verbs.WROpcodeSend, SendFlags: verbs.SendSignaled, NumSGE: 1, SGList: receiveInto(from).SGList}
	*send.WR.UD() = verbs.SendWRWRUD{AH: l.ah, RemoteQPN: l.qp.QPNum, RemoteQKey: qkey}

	t.Run("classic", func(t *testing.T) {
		assert.Zero(t, testing.AllocsPerRun(20, func() { l.poll() }), "an empty poll")
		assert.Zero(t, testing.AllocsPerRun(20, func() {
			var bad *verbs.SendWR
			l.postRecv(recv)
			check(verbs.PostSend(l.qp, send, &bad))
			awaitBoth(l.poll)
		}))
		assert.Equal(t, string(outbox), string(inbox[:7]))
	})
	t.Run("extended", func(t *testing.T) {
		if l.cqEx == nil {
			t.Skip("needs rdma-core 31")
		}
		assert.Zero(t, testing.AllocsPerRun(20, func() { l.pollEx() }), "an empty poll")
		assert.Zero(t, testing.AllocsPerRun(20, func() {
			l.postRecv(recv)
			l.send("extended")
			awaitBoth(l.pollEx)
		}))
		assert.Equal(t, "extended", string(inbox[:8]))
	})
}

var refused *verbs.RecvWR

//go:noinline
func (l *loopback) postTooManySGEs() error {
	wr := verbs.RecvWR{WRID: 77, NumSGE: 100, SGList: &make([]verbs.SGE, 100)[0]}
	return verbs.PostRecv(l.qp, &wr, &refused)
}

func TestARefusedRequestOutlivesItsFunction(t *testing.T) {
	assert.ErrorIs(t, newLoopback(t).postTooManySGEs(), syscall.EINVAL)
	growStack(1000)
	assert.EqualValues(t, 77, refused.WRID)
}
