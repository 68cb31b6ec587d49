package etcdstore_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/helpers/etcdstore"
	"github.com/efa-go/verbs/helpers/etcdstore/internal/etcdtest"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// join is the snippet of docs/groups.md.
func join(ctx context.Context, t *helpers.Transport, client *clientv3.Client, job string, rank, size int) ([]*helpers.Link, error) {
	store, err := etcdstore.Open(ctx, client, etcdstore.Config{Job: job})
	if err != nil {
		return nil, err
	}
	defer store.Close()
	return t.Join(ctx, helpers.Group{Store: store, Rank: rank, Size: size})
}

func TestLinksOutliveTheStore(t *testing.T) {
	ctx, transport := efatest.Context(t), efatest.Own(helpers.OpenTransport(helpers.TransportConfig{}))(t)
	links, err := join(ctx, transport, etcdtest.Client(t, etcdtest.Start(t)), "job", 0, 1)
	require.NoError(t, err)
	require.NoError(t, links[0].Notify(ctx, 1))
	require.NoError(t, links[0].Wait(ctx, 1))
}
