package helpers_test

import (
	"cmp"
	"encoding/json"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestTheTransferPagesSnippetsComeFromTests(t *testing.T) {
	efatest.RequireSnippets(t, "../docs/transfers.md", "transfer_example_test.go")
}

func TestReceiveAndServe(t *testing.T) {
	needWrite(t)
	ctx, r := efatest.Context(t), newRoute(t, true, trickle, nearDevices, farDevices, 4096)
	client, server := net.Pipe()
	served := background(func() error { return serve(ctx, r.near.link, r.near.region, json.NewDecoder(server)) })
	require.NoError(t, cmp.Or(receive(ctx, r.far.link, r.far.region, json.NewEncoder(client)), <-served))
	r.requireWhole(t)
}
