//go:build linux && cgo

package cuda_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/efa-go/verbs/internal/test/efatest"
)

// The example has no Output comment because it cannot run just anywhere: a real GPU is
// out of the emulator's reach.
func TestTheExampleRuns(t *testing.T) {
	if !onReachableGPU(t) {
		return
	}
	assert.Equal(t, "hello, GPU\n", printedBy(t, Example))
}

func TestEachGPUGetsATransportOverItsOwnDevices(t *testing.T) {
	if onTwoSwitches(t) {
		assert.Equal(t, "GPU 0 uses [efa_0 efa_1]\nGPU 1 uses [efa_2 efa_3]\n", printedBy(t, Example_transportForEachGPU))
	}
}

func printedBy(t *testing.T, example func()) string {
	path, stdout := filepath.Join(t.TempDir(), "stdout"), os.Stdout
	os.Stdout = efatest.Own(os.Create(path))(t)
	example()
	os.Stdout = stdout
	return string(efatest.Must(os.ReadFile(path))(t))
}

func TestTheManualShowsTheExample(t *testing.T) {
	efatest.RequireSnippets(t, "../docs/gpu.md", "example_test.go")
}
