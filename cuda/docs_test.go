//go:build linux && cgo

package cuda_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/efa-go/verbs/internal/efatest"
)

// The example has no Output comment because it cannot run just anywhere: a real GPU is
// out of the emulator's reach.
func TestTheExampleRuns(t *testing.T) {
	if !onReachableGPU(t) {
		return
	}
	path, stdout := filepath.Join(t.TempDir(), "stdout"), os.Stdout
	os.Stdout = efatest.Own(os.Create(path))(t)
	Example()
	os.Stdout = stdout
	assert.Equal(t, "hello, GPU\n", string(efatest.Must(os.ReadFile(path))(t)))
}

func TestTheManualShowsTheExample(t *testing.T) {
	efatest.RequireSnippets(t, "../docs/gpu.md", "example_test.go")
}
