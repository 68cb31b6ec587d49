package etcdstore_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/helpers/etcdstore"
	"github.com/efa-go/verbs/helpers/etcdstore/internal/etcdtest"
	"github.com/efa-go/verbs/internal/test/efatest"
	"github.com/efa-go/verbs/internal/test/grouptest"
)

func TestBroadcastsGoOnWithoutARankThatHasLeft(t *testing.T) {
	const size, root, length = 4, 1, 100_000
	client := etcdtest.Client(t, etcdtest.Start(t))
	var groups []helpers.Group
	var transports []*helpers.Transport
	var regions []*helpers.Region
	for rank := range size {
		groups = append(groups, helpers.Group{Store: open(t, client, etcdstore.Config{Job: "job"}), Rank: rank, Size: size})
		transports = append(transports, efatest.Own(helpers.OpenTransport(helpers.TransportConfig{}))(t))
		regions = append(regions, efatest.Own(transports[rank].Alloc(length, efa.AccessLocalWrite|efa.AccessRemoteRead))(t))
	}
	broadcast := func(seed byte) (rootErr error) {
		copy(regions[root].Bytes(), efatest.Pattern(seed, length))
		grouptest.Each(groups, func(g helpers.Group) {
			err := transports[g.Rank].Broadcast(efatest.Context(t), g, regions[g.Rank:][:1], helpers.BroadcastConfig{Root: root, Wait: time.Hour})
			if g.Rank == root {
				rootErr = err
			} else if assert.NoError(t, err) {
				assert.Equal(t, efatest.Pattern(seed, length), regions[g.Rank].Bytes())
			}
		})
		return rootErr
	}
	require.NoError(t, broadcast(1))

	require.NoError(t, groups[0].Close())
	groups = slices.Delete(groups, 0, 1)
	var failure *helpers.BroadcastError
	require.ErrorAs(t, broadcast(2), &failure)
	require.Len(t, failure.Failed, 1)
	require.ErrorIs(t, failure.Failed[0], helpers.ErrRankLeft)
}
