// Package memlock tracks the registered memory that the kernel charges to this process's
// locked-memory limit, and says when that limit is why a registration failed.
package memlock

import (
	"fmt"
	"sync/atomic"

	"github.com/efa-go/verbs/internal/sys"
)

// Advice says how to lift the limit.
const Advice = "raise the locked-memory limit with ulimit -l unlimited " +
	"(LimitMEMLOCK=infinity in systemd, --ulimit memlock=-1 in Docker)"

var locked atomic.Int64

// Add counts the bytes of a region that was registered, or if negative, closed.
func Add(bytes int64) { locked.Add(bytes) }

// Limit returns the limit in bytes, or false if there is none or it does not bind this process.
func Limit() (uint64, bool) {
	limit, limited := sys.LockedMemoryLimit()
	return limit, limited && !sys.MayLockAnyAmount()
}

// Explain says why the limit forbids more bytes beyond those that are registered now. It
// returns nothing if the limit allows them.
func Explain(more int64) string {
	limit, binds := Limit()
	need := locked.Load() + more
	if !binds || uint64(need) <= limit {
		return ""
	}
	return fmt.Sprintf("this process may lock only %d KiB in all, and would need %d KiB "+
		"(memory counts again for each device that it is registered with); %s", limit>>10, need>>10, Advice)
}
