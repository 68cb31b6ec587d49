package srdnet_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/helpers/srdnet"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

// One process plays both hosts here.
func Example() {
	ctx := context.Background()

	server := must(srdnet.Open(srdnet.Config{})) // the first EFA device
	defer server.Close()
	listener := must(server.Listen())
	address := listener.Addr().String() // give this to the clients
	go func() {
		conn := must(listener.Accept())
		defer conn.Close()
		must(io.WriteString(conn, "hello over SRD"))
	}()

	client := must(srdnet.Open(srdnet.Config{}))
	defer client.Close()
	conn := must(client.DialContext(ctx, "srd", address))
	defer conn.Close()
	fmt.Printf("%s\n", must(io.ReadAll(conn)))
	// Output: hello over SRD
}

var handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	_, _ = w.Write(must(io.ReadAll(r.Body))) // the client checks the outcome
})

func requireEchoes(t *testing.T, web *http.Client, url, protocol string) {
	defer web.CloseIdleConnections()
	for _, size := range []int{0, 100, 3 << 20} {
		want := efatest.Pattern(9, size)
		response := efatest.Must(web.Post(url, "application/octet-stream", bytes.NewReader(want)))(t)
		require.Equal(t, protocol, response.Proto)
		requireSame(t, want, efatest.Must(io.ReadAll(response.Body))(t))
		require.NoError(t, response.Body.Close())
	}
}

func TestHTTP(t *testing.T) {
	client, s := open(t, srdnet.Config{}), listen(t, srdnet.Config{})
	listener, address, served := s.listener, s.address, make(chan error, 1)

	site := &http.Server{Handler: handler}
	go func() { served <- site.Serve(listener) }()

	web := &http.Client{Transport: &http.Transport{DialContext: client.DialContext}}
	url := "http://" + address + "/"
	requireEchoes(t, web, url, "HTTP/1.1")
	require.NoError(t, site.Shutdown(t.Context()))
	require.ErrorIs(t, <-served, http.ErrServerClosed)
}

// selfSigned returns a certificate for the name store.example, and the pool that trusts it.
func selfSigned() (tls.Certificate, *x509.CertPool) {
	public, private, err := ed25519.GenerateKey(nil)
	check(err)
	template := &x509.Certificate{DNSNames: []string{"store.example"}, NotAfter: time.Now().Add(time.Hour)}
	der := must(x509.CreateCertificate(rand.Reader, template, template, public, private))
	roots := x509.NewCertPool()
	roots.AddCert(must(x509.ParseCertificate(der)))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}, roots
}

func TestHTTP2OverTLS(t *testing.T) {
	client, s := open(t, srdnet.Config{}), listen(t, srdnet.Config{})
	listener, address, served := s.listener, s.address, make(chan error, 1)
	certificate, roots := selfSigned()

	site := &http.Server{Handler: handler, TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}}}
	go func() { served <- site.ServeTLS(listener, "", "") }()

	web := &http.Client{Transport: &http.Transport{
		DialContext:       client.DialContext,
		TLSClientConfig:   &tls.Config{RootCAs: roots, ServerName: "store.example"},
		ForceAttemptHTTP2: true,
	}}
	url := "https://" + address + "/"
	requireEchoes(t, web, url, "HTTP/2.0")
	require.NoError(t, site.Close())
	require.ErrorIs(t, <-served, http.ErrServerClosed)
}

func TestTLSClosesCleanlyOnBothSides(t *testing.T) {
	a, b := pipe(t, srdnet.Config{})
	certificate, roots := selfSigned()
	client := tls.Client(a, &tls.Config{RootCAs: roots, ServerName: "store.example"})
	server := tls.Server(b, &tls.Config{Certificates: []tls.Certificate{certificate}})
	transfer(t, client, server, 1<<20)
	require.NoError(t, client.Close())
	require.Equal(t, io.EOF, readError(server))
	require.NoError(t, server.Close())
}

func TestATransportConnectsWithNoTCP(t *testing.T) {
	dev := efatest.Own(efa.Open(""))(t)
	client, s := open(t, srdnet.Config{}), listen(t, srdnet.Config{})
	newTransport := func() *helpers.Transport {
		return efatest.Own(helpers.OpenTransport(helpers.TransportConfig{Devices: []string{dev.Name()}}))(t)
	}
	ctx, address, transport, theirs := efatest.Context(t), s.address, newTransport(), newTransport()
	served := start(func() error {
		conn := must(s.listener.Accept())
		defer conn.Close()
		link := must(theirs.Connect(ctx, conn))
		defer link.Close()
		var pages []int
		check(json.NewDecoder(conn).Decode(&pages))
		return link.Notify(ctx, helpers.Tag(len(pages)))
	})

	conn := must(client.DialContext(ctx, "srd", address))
	defer conn.Close()
	link := must(transport.Connect(ctx, conn)) // the server calls Connect on what Accept returns
	defer link.Close()
	check(json.NewEncoder(conn).Encode([]int{3, 14, 15})) // conn stays usable, here for a list of pages

	require.NoError(t, link.Wait(ctx, 3))
	require.NoError(t, served())
}

func TestTheStreamPagesSnippetsComeFromTests(t *testing.T) {
	efatest.RequireSnippets(t, "../../docs/streams.md", "example_test.go", "grpctest/grpc_test.go")
}
