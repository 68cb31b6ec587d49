package hand

import (
	"os"
	"unsafe"

	"github.com/efa-go/verbs"
)

// ringFields are adjacent fields of libefa's private struct efa_cq, in releases 38 to 55.
type ringFields struct {
	entrySize uintptr
	ring      uintptr
	ringSize  uintptr
	doorbell  uintptr
}

// AlignDoorbell lets libefa of releases 38 to 55 unmap cq's doorbell. Nothing but the destroy of cq
// may follow it.
//
// Those releases give munmap the doorbell's address, not its page's. That fails, and the mapping
// stays, with the kernel's context behind it. Unmapping the page here would be unsafe with a
// release that has the fix backported, so this rounds down libefa's own pointer. If it does not
// recognize the struct, it changes nothing.
func AlignDoorbell(cq *verbs.CQ) {
	const word = unsafe.Sizeof(uintptr(0))
	page := uintptr(os.Getpagesize())
	// The fields follow struct ibv_cq_ex, a struct efadv_cq of up to three words, and the CQ's number.
	for words := uintptr(1); words <= 4; words++ {
		f := (*ringFields)(unsafe.Add(unsafe.Pointer(cq), unsafe.Sizeof(verbs.CQEx{})+words*word))
		isEntrySize := f.entrySize == 16 || f.entrySize == 32
		isRing := f.ring != 0 && f.ring%page == 0 && f.ringSize%page == 0 && f.ringSize >= uintptr(cq.CQE)*f.entrySize
		if isEntrySize && isRing {
			f.doorbell &^= page - 1
			return
		}
	}
}
