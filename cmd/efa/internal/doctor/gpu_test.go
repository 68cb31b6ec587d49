package doctor

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/internal/test/cudatest"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestAGPUThatFailsIsToldFromOneThatIsFull(t *testing.T) {
	var driver *cudatest.Driver
	if efatest.IsChild(t) {
		driver = efatest.Must(cudatest.Load())(t)
	}
	if !efatest.OwnFabric(t, cudatest.Topology()) {
		return
	}
	const outOfMemory, uncorrectableECC = 2, 214
	for code, want := range map[int]Status{outOfMemory: Warn, uncorrectableECC: Fail} {
		driver.FailNext("cuMemAlloc_v2", code)
		r := Examine(t.Context(), Options{Devices: []string{"efa_2"}, NoFence: true, Timeout: 2 * efatest.Patience})
		at := slices.IndexFunc(r.Checks, func(c Check) bool { return c.Name == gpuCheck })
		requireVerdict(t, r.Checks[at], want, "with the memory of GPU 1")
		require.Equal(t, want == Warn, r.OK)
	}
}
