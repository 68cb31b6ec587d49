// Package etcdtest starts a real etcd inside a test, on loopback.
package etcdtest

import (
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/efa-go/verbs/internal/test/efatest"
)

// Start runs an etcd until the test ends, and returns its address.
func Start(t testing.TB) string {
	t.Helper()
	anyPort := func() []url.URL { return []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}} }
	cfg := embed.NewConfig()
	cfg.Dir = t.TempDir()
	cfg.UnsafeNoFsync = true
	cfg.EnableGRPCGateway = false
	cfg.ListenClientUrls = anyPort()
	cfg.AdvertiseClientUrls = anyPort()
	cfg.ListenPeerUrls = anyPort()
	cfg.AdvertisePeerUrls = anyPort()
	cfg.InitialCluster = cfg.InitialClusterFromName(cfg.Name)
	cfg.TickMs = 10
	cfg.ElectionMs = 100
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())

	server, err := embed.StartEtcd(cfg)
	require.NoError(t, err)
	t.Cleanup(server.Close)
	select {
	case <-server.Server.ReadyNotify():
	case <-time.After(efatest.Patience):
		require.Fail(t, "etcd did not start")
	}
	return server.Clients[0].Addr().String()
}

// Client returns a quiet client, which the test closes if nothing else has.
func Client(t testing.TB, address string) *clientv3.Client {
	t.Helper()
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{address}, Logger: zap.NewNop()})
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}
