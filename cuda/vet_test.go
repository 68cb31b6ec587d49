//go:build linux && cgo && ci

package cuda_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestVetFlagsACopyOfMemory(t *testing.T) {
	out, err := exec.Command("go", "vet", "-copylocks", "./testdata/copies").CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(out), "copies lock value")
}
