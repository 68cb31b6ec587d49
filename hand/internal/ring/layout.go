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
	workQueue  work.Queue
	completion work.Completion
)

// writeOpcode is a successful write's status and opcode, as one word. A send's is zero.
const writeOpcode = uint64(verbs.WCRDMAWrite) << 32

// The assembly writes a completion 16 bytes at a time, and reads an SGE's length and key as
// one word. These fail to compile if the fields move.
var (
	_ [64]byte = [unsafe.Sizeof(completion{})]byte{}
	_ [0]byte  = [unsafe.Offsetof(completion{}.ID)]byte{}
	_ [12]byte = [unsafe.Offsetof(completion{}.Opcode)]byte{}
	_ [32]byte = [unsafe.Offsetof(completion{}.QPN)]byte{}
	_ [0]byte  = [uint(verbs.WCSuccess) | uint(verbs.WCSend)]byte{}
	_ [4]byte  = [unsafe.Offsetof(request{}.LKey) - unsafe.Offsetof(request{}.Length)]byte{}
	_ [0]byte  = [work.Sends]byte{}
)
