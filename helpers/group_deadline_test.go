package helpers_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// lateContext has passed its deadline and is not done yet, as on a busy host.
type lateContext struct{ context.Context }

func (lateContext) Deadline() (time.Time, bool) { return time.Unix(1, 0), true }

func TestADialThatMeetsTheDeadlineIsNotGivenAsTheCause(t *testing.T) {
	silent := efatest.Own(net.Listen("tcp", "127.0.0.1:0"))(t)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := helpers.OpenGroup(lateContext{ctx}, helpers.GroupConfig{Rank: 1, Size: 2, Rendezvous: silent.Addr().String(), Key: []byte("a key for this test alone")})
	require.ErrorContains(t, err, "(no answer)")
}
