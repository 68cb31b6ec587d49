//go:build kernel

package kerneltest

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// A host's modprobe, its blacklist of modules or its ld.so.preload would change the results.
func TestTheGuestHasNothingThatTheHostInstalled(t *testing.T) {
	for _, path := range []string{"/usr/bin/apt-get", "/usr/sbin/ldconfig", "/usr/lib/apt/methods/http", "/etc/ld.so.cache"} {
		require.FileExists(t, "/host"+path)
		require.NoFileExists(t, path)
	}
}
