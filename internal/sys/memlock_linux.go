package sys

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// MayLockAnyAmount reports whether the kernel exempts this thread from LockedMemoryLimit.
// That takes CAP_IPC_LOCK, which root usually lacks in a container, and which counts only
// in the first user namespace.
func MayLockAnyAmount() bool {
	var caps [2]unix.CapUserData
	if unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0]) != nil {
		return false
	}
	// The first namespace maps every user id. A kernel without namespaces has no such file.
	ids, err := os.ReadFile("/proc/self/uid_map")
	return caps[0].Effective&(1<<unix.CAP_IPC_LOCK) != 0 && (err != nil || strings.Contains(string(ids), " 4294967295"))
}
