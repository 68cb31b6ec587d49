package doctor

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyAProcessThatALimitBindsIsToldToRaiseIt(t *testing.T) {
	limit := new(uint64(4 * lockProbe))
	require.Equal(t, OK, Check{}.judgeLimit(nil, false).Status)
	require.Equal(t, Check{Status: OK, Detail: "the limit of 64 MiB does not bind this process"}, Check{}.judgeLimit(limit, true))
	bound := Check{}.judgeLimit(limit, false)
	require.Equal(t, Warn, bound.Status)
	require.Contains(t, bound.Detail, "ulimit -l unlimited")
}
