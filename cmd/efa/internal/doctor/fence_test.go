package doctor

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestMain(m *testing.M) { efasim.Main(m, efasim.Config{}) }

func needEmulatedWrites(t *testing.T) {
	efatest.Fabric(t)
	if efatest.Release(t) < 46 {
		t.Skip("needs rdma-core 46")
	}
}

// ownFabric skips before it starts the child, in which a skip would be a failure.
func ownFabric(t *testing.T, cfg efasim.Config) bool {
	if !efatest.IsChild(t) {
		needEmulatedWrites(t)
	}
	return efatest.OwnFabric(t, cfg)
}

func try(t *testing.T, what trial) Check {
	needEmulatedWrites(t)
	e := &examination{Options: Options{Timeout: 2 * efatest.Patience}}
	return e.tryOn(t.Context(), Check{Device: "efa_0"}, what)
}

func withFence(fence func(*writeStream) error) trial {
	return func(ctx context.Context, s *writeStream, c Check) (Check, error) {
		s.fence = fence
		return tryFences(ctx, s, c)
	}
}

func requireVerdict(t *testing.T, c Check, status Status, detail string) {
	t.Helper()
	require.Equal(t, status, c.Status, c.Detail)
	require.Contains(t, c.Detail, detail)
}

func TestASoundFencePasses(t *testing.T) {
	requireVerdict(t, try(t, tryFences), OK, "no byte arrived")
}

func TestAFenceThatRefusesNothingFails(t *testing.T) {
	c := try(t, withFence(func(s *writeStream) error {
		s.refill()
		return nil
	}))
	requireVerdict(t, c, Fail, "a QP in ERR accepted a write")
}

func TestAFenceThatDoesNotWaitForWritesUnderWayFails(t *testing.T) {
	fabric := efatest.Fabric(t)
	c := try(t, withFence(func(s *writeStream) error {
		fabric.Pause()
		defer fabric.Resume()
		s.refill()
		for fabric.Drain() == 0 {
			time.Sleep(time.Millisecond)
		}
		return s.target.Modify(efa.QPAttr{State: efa.QPStateErr}, efa.QPAttrState)
	}))
	requireVerdict(t, c, Fail, "65536 bytes arrived after the QP had moved to ERR")
}

func TestAFenceOfWritesThatNeverWorkedDoesNotPass(t *testing.T) {
	c := try(t, func(ctx context.Context, s *writeStream, c Check) (Check, error) {
		require.NoError(t, efasim.Current().CutLink("efa_0"))
		defer func() { require.NoError(t, efasim.Current().HealLink("efa_0")) }()
		return tryFences(ctx, s, c)
	})
	requireVerdict(t, c, Fail, "request 0 failed")
}

func TestASilentCardFailsTheFenceButOnlyDropsAWrongQKey(t *testing.T) {
	silently := func(what trial) trial {
		return func(ctx context.Context, s *writeStream, c Check) (Check, error) {
			efatest.Pause(t)
			s.stall = time.Millisecond
			return what(ctx, s, c)
		}
	}
	requireVerdict(t, try(t, silently(tryFences)), Fail, "no answer within 1ms")
	requireVerdict(t, try(t, silently(tryWrongQKey)), OK, "is dropped, with no answer")
}

func TestACardThatChecksTheQKeyPasses(t *testing.T) {
	t.Setenv("EFASIM_RDMA_QKEY", "")
	if ownFabric(t, efasim.Config{}) {
		requireVerdict(t, try(t, tryWrongQKey), OK, "is refused, with vendor error")
	}
}

func TestACardThatIgnoresTheQKeyGetsAWarning(t *testing.T) {
	if ownFabric(t, efasim.Config{RDMAIgnoresQKey: true}) {
		requireVerdict(t, try(t, tryWrongQKey), Warn, "is accepted")
	}
}
