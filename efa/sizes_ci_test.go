//go:build ci

package efa_test

import (
	"testing"

	"github.com/efa-go/verbs/internal/efatest"
)

const (
	cycles         = 10_000
	messages       = 1_000_000
	propertyChecks = 50
)

// It is slow, since each Close waits for a flush that does not come.
func TestRandomUseWithFlushAtDestroy(t *testing.T) {
	if efatest.OwnFabric(t, flushAtDestroy()) {
		delete(actions, "modify") // a reset would wait far longer
		useAtRandom(t, 8, func(*world) error { return nil })
	}
}
