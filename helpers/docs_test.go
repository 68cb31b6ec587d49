package helpers_test

import (
	"cmp"
	"context"
	"encoding/json"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/helpers"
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
	require.NoError(t, cmp.Or(receive(ctx, r.far.link, r.far.region, 1, json.NewEncoder(client)), <-served))
	r.requireWhole(t)
}

// Every other request is given up at about the time that its notice comes.
func TestReceiveIsNotMisledByAnAbandonedRequest(t *testing.T) {
	needWrite(t)
	ctx, r := efatest.Context(t), newRoute(t, true, trickle, nearDevices, farDevices, 4096)
	client, server := net.Pipe()
	encoder, decoder := json.NewEncoder(client), json.NewDecoder(server)
	var tag helpers.Tag
	fetchNewBytes := func(patience time.Duration) error {
		tag++
		copy(r.src(), efatest.Pattern(byte(tag), len(r.src())))
		served := background(func() error { return serve(ctx, r.near.link, r.near.region, decoder) })
		limited, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		err := receive(limited, r.far.link, r.far.region, tag, encoder)
		<-served
		return err
	}
	for i := range 300 {
		_ = fetchNewBytes(time.Duration(i%100) * 10 * time.Microsecond)
		require.NoError(t, fetchNewBytes(efatest.Patience))
		r.requireWhole(t)
	}

	const last = 1 << 40
	require.NoError(t, r.near.link.Notify(ctx, last))
	require.EqualValues(t, last, efatest.Must(r.far.link.Next(ctx))(t), "a notice was left behind")
}
