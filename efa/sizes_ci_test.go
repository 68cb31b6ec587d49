//go:build ci

package efa_test

import (
	"testing"

	"github.com/efa-go/verbs/internal/test/efatest"
)

const (
	cycles         = 10_000
	messages       = 1_000_000
	propertyChecks = 50
)

func TestRandomUseWithFlushAtDestroy(t *testing.T) {
	if efatest.OwnFabric(t, flushAtDestroy()) {
		useWithoutFlushes(t, 8)
	}
}
