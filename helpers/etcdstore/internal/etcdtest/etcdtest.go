// Package etcdtest starts a real etcd inside a test, on loopback.
package etcdtest

import (
	"net/url"
	"path/filepath"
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
	return start(t, embed.NewConfig(), "http")
}

// StartTLS is Start for an etcd that speaks only TLS. It also returns the file of its
// self-signed certificate.
func StartTLS(t testing.TB) (address, certificate string) {
	t.Helper()
	cfg := embed.NewConfig()
	cfg.ClientAutoTLS, cfg.SelfSignedCertValidity = true, 1
	address = start(t, cfg, "https")
	return address, filepath.Join(cfg.Dir, "fixtures", "client", "cert.pem")
}

func start(t testing.TB, cfg *embed.Config, scheme string) string {
	t.Helper()
	anyPort := func(scheme string) []url.URL { return []url.URL{{Scheme: scheme, Host: "127.0.0.1:0"}} }
	cfg.Dir, cfg.UnsafeNoFsync, cfg.EnableGRPCGateway = t.TempDir(), true, false
	cfg.ListenClientUrls, cfg.AdvertiseClientUrls = anyPort(scheme), anyPort(scheme)
	cfg.ListenPeerUrls, cfg.AdvertisePeerUrls = anyPort("http"), anyPort("http")
	cfg.InitialCluster = cfg.InitialClusterFromName(cfg.Name)
	cfg.TickMs, cfg.ElectionMs = 10, 100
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
