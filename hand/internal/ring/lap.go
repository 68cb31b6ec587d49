package ring

import (
	"sync/atomic"
	"unsafe"

	"github.com/efa-go/verbs"
)

// Lapped reports whether the device has written over the last entry that was read from the ring
// in attr, of which consumed entries have been read in all. The ring is then full, or worse: if
// it also seems empty, the device has passed the reader and completions are lost.
//
// An entry has one bit of phase, so an even number of laps does not show.
func Lapped(attr *verbs.EFACQAttr, consumed uint16) bool {
	last := uint32(consumed) - 1
	offset := last & (attr.NumEntries - 1) * attr.EntrySize
	head := atomic.LoadUint32((*uint32)(unsafe.Add(unsafe.Pointer(attr.Buffer), offset)))
	wasSet := last&attr.NumEntries == 0 // the first lap sets the phase, and each later one flips it
	return wasSet != (head&headPhase != 0)
}
