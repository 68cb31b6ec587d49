package ring

import (
	"unsafe"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/internal/work"
)

// These repeat types of package work, so that go_asm.h gives the assembly their offsets.
type (
	pool       work.IDPool
	header     work.Header
	record     work.Send
	request    work.Request
	origins    work.Origins
	segment    work.Segment
	workQueue  work.Queue //nolint:unused // the assembly uses it
	completion work.Completion
)

// The places in a request of its remote buffer and its first SGE.
//
//nolint:unused // the assembly uses them
const (
	requestRemoteAddr = unsafe.Offsetof(request{}.Remote) + unsafe.Offsetof(work.Remote{}.Addr)
	requestRKey       = unsafe.Offsetof(request{}.Remote) + unsafe.Offsetof(work.Remote{}.RKey)
	requestSGE        = unsafe.Offsetof(request{}.List) + unsafe.Offsetof(work.SGEList{}.SGEs)
	requestAddr       = requestSGE + unsafe.Offsetof(work.SGE{}.Addr)
	requestLength     = requestSGE + unsafe.Offsetof(work.SGE{}.Length)
)

// writeOpcode is a successful write's status and opcode, as one word. A send's is zero.
const writeOpcode = uint64(verbs.WCRDMAWrite) << 32 //nolint:unused // the assembly uses it
