package inventory

import (
	"os"
	"runtime"
	"strings"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/internal/sys"
	"github.com/efa-go/verbs/internal/sysfs"
)

// Software names the command's build and the rdma-core under it. Its JSON form is
// promised.
type Software struct {
	Version          string `json:"version"`
	Go               string `json:"go"`
	Platform         string `json:"platform"`
	GeneratedRelease string `json:"rdma_core_generated"`
	// LoadedRelease is empty when LoadError says why.
	LoadedRelease string `json:"rdma_core_loaded"`
	LoadError     string `json:"rdma_core_error,omitempty"`
}

// DescribeSoftware takes the version of the command.
func DescribeSoftware(version string) Software {
	s := Software{
		Version: version, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH,
		GeneratedRelease: verbs.GeneratedRelease.String(),
	}
	if loaded, err := verbs.LoadedRelease(); err != nil {
		s.LoadError = err.Error()
	} else {
		s.LoadedRelease = loaded.String()
	}
	return s
}

// Host is the machine, as far as its own kernel knows it. Its JSON form is promised.
type Host struct {
	Kernel string `json:"kernel"`
	// Product is the firmware's name for the machine.
	Product string `json:"product"`
	// LockedMemory is RLIMIT_MEMLOCK in bytes, or nil for no limit.
	LockedMemory *uint64 `json:"locked_memory_bytes"`
}

// DescribeHost leaves empty what the system does not say.
func DescribeHost() Host {
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	h := Host{Kernel: strings.TrimSpace(string(kernel)), Product: sysfs.Root().Product()}
	if limit, limited := sys.LockedMemoryLimit(); limited {
		h.LockedMemory = &limit
	}
	return h
}

// Hostname is empty if the system does not say.
func Hostname() string {
	name, _ := os.Hostname()
	return name
}
