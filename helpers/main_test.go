package helpers_test

import (
	"testing"

	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// The fabric's devices efa_0 to efa_7 have RDMA read and write. These are the others.
const (
	readOnlyDevice = "efa_8" // a p4d
	sendOnlyDevice = "efa_9" // a c5n
)

func TestMain(m *testing.M) {
	efasim.Main(m, efasim.Config{Devices: efatest.Profiles("p6", "p6", "p6", "p6", "p5en", "p5en", "p5", "p5", "p4d", "c5n")})
}
