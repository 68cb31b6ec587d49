//go:build amd64 || arm64

package verbs

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestASizeHas64Bits(t *testing.T) {
	n, err := toSize(1<<40|1<<31, 0)
	require.NoError(t, err)
	require.Equal(t, 1<<40|1<<31, n)

	_, err = toSize(^uintptr(syscall.ENOMEM-1), 0)
	require.ErrorIs(t, err, syscall.ENOMEM)
}
