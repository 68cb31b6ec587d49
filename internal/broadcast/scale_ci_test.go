//go:build ci

package broadcast

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAThousandP5HostsGet500GBInTheTimeOfOneCopy(t *testing.T) {
	w := newWorld(t, 1000, 500*gigabyte, 500*gigabyte, p5Rate)
	w.run(longWait)
	t.Logf("%.3f times the limit of %v, with %d messages through the store", w.slowest(), w.limit(), w.messages)
	require.Less(t, w.slowest(), 1.2)
	require.Less(t, w.messages, 8*1000)
}
