package efa

import (
	"unsafe"

	"github.com/efa-go/verbs/internal/work"
)

// completions lets package hand fill the caller's slice in place.
func completions(wcs []WC) []work.Completion { return *(*[]work.Completion)(unsafe.Pointer(&wcs)) }

// requests lets package hand read the caller's slice in place.
func requests(wrs []SendWR) []work.Request { return *(*[]work.Request)(unsafe.Pointer(&wrs)) }
