package soname

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReleaseFollowsLinks(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("libibverbs.so.1.8.28.9", nil, 0o666))
	require.NoError(t, os.Symlink("libibverbs.so.1.8.28.9", "libibverbs.so.1"))
	major, minor, err := Release("libibverbs.so.1")
	require.NoError(t, err)
	assert.Equal(t, [2]int{28, 9}, [2]int{major, minor})
}

func TestARenamedFileHasNoRelease(t *testing.T) {
	path := filepath.Join(t.TempDir(), "libibverbs.so.1")
	require.NoError(t, os.WriteFile(path, nil, 0o666))
	_, _, err := Release(path)
	assert.ErrorContains(t, err, "holds no rdma-core release")
}

func TestVendorsNames(t *testing.T) {
	for name, want := range map[string][2]int{
		"libibverbs.so.1.15.59.amzn0": {59, 0}, "libefa.so.1.3.54.amzn12": {54, 0}, "libibverbs.so.1.14.43.1amzn0": {43, 1},
		"libibverbs.so.1.14.57": {57, 0}, "libibverbs-5d9c1e.so.1.14.50.2": {50, 2},
	} {
		path := filepath.Join(t.TempDir(), name)
		require.NoError(t, os.WriteFile(path, nil, 0o666))
		major, minor, err := Release(path)
		require.NoError(t, err)
		assert.Equal(t, want, [2]int{major, minor}, name)
	}
}
