// Package gpuflush lets package helpers flush the GPU memory that package cuda has registered,
// without importing it.
package gpuflush

import (
	"runtime"
	"sync"
	"weak"

	"github.com/efa-go/verbs/efa"
)

// Context is a CUDA context. It is comparable, and one flush serves all regions with equal Contexts.
type Context interface {
	// Flush makes the RDMA writes that have reached the GPU visible to CUDA. It calls the driver, and
	// may fail if the last of the context's memory has been freed.
	Flush() error
}

var contexts sync.Map // from weak.Pointer[efa.MR] to Context

// Set records the context of mr's memory, for as long as mr is reachable.
func Set(mr *efa.MR, ctx Context) {
	key := weak.Make(mr)
	contexts.Store(key, ctx)
	runtime.AddCleanup(mr, contexts.Delete, any(key))
}

// Of returns the context of a region that cuda.Register made, and nil for any other.
func Of(mr *efa.MR) Context {
	value, _ := contexts.Load(weak.Make(mr))
	ctx, _ := value.(Context)
	return ctx
}
