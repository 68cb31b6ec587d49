package helpers_test

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestTheTransferPagesSnippetsComeFromTests(t *testing.T) {
	efatest.RequireSnippets(t, "../docs/transfers.md", "transfer_example_test.go", "etcdstore/join_test.go")
}

func TestSendLayers(t *testing.T) {
	needWrite(t)
	ctx, r, pages := efatest.Context(t), newRoute(t, true, trickle, nearDevices, farDevices, 8*512), scatter(8, 512)
	require.True(t, efatest.Must(sendLayers(ctx, r.near.link, r.far.region.Remote(), r.near.region, [][]helpers.Segment{pages[:4], pages[4:]}))(t))
	require.NoError(t, cmp.Or(r.far.link.Wait(ctx, 1), r.far.link.Wait(ctx, 2)))
	require.Equal(t, r.expected(pages, 0), r.dst())
}
