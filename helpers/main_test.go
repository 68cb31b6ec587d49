package helpers_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// The fabric's devices efa_0 to efa_7 have RDMA read and write. These are the others.
const (
	readOnlyDevice = "efa_8" // a p4d
	sendOnlyDevice = "efa_9" // a c5n
)

var usualFabric = efasim.Config{Devices: efatest.Profiles("p6", "p6", "p6", "p6", "p5en", "p5en", "p5", "p5", "p4d", "c5n")}

func TestMain(m *testing.M) { efasim.Main(m, usualFabric) }

// inBackground is efatest.OwnFabric for a test that mostly waits for timers. Its child
// process runs while the later tests do.
func inBackground(t *testing.T, cfg efasim.Config) bool {
	t.Helper()
	if efatest.IsChild(t) {
		return efatest.OwnFabric(t, cfg)
	}
	efatest.Fabric(t)
	var out bytes.Buffer
	child := efatest.Child(t, "EFASIM=off")
	child.Stdout = &out
	child.Stderr = &out
	require.NoError(t, child.Start())
	t.Parallel()
	err := child.Wait()
	efatest.RequirePassed(t, out.Bytes(), err)
	return false
}
