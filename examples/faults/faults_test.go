//go:build linux && cgo

// Package faults_test shows a user's tests on the emulator.
package faults_test

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestMain(m *testing.M) { efasim.Main(m, efasim.Config{}) }

func TestACutLinkFailsTheNotice(t *testing.T) {
	fabric := efasim.Current()
	if fabric == nil {
		t.Skip("needs the emulator")
	}
	link := connect(t, "efa_0", "efa_1") // your own set-up, here of a helpers.Link

	require.NoError(t, fabric.CutLink("efa_1"))
	require.ErrorContains(t, link.Notify(t.Context(), 1), "response timeout")
	require.NoError(t, fabric.HealLink("efa_1"))
	require.NoError(t, link.Notify(t.Context(), 1))
}

// connect opens a transport on each device, and returns the first one's link to the second.
func connect(t *testing.T, from, to string) *helpers.Link {
	open := func(device string) *helpers.Transport {
		transport, err := helpers.OpenTransport(helpers.TransportConfig{Devices: []string{device}})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, transport.Close()) })
		return transport
	}
	ours, theirs := open(from), open(to)
	here, there := net.Pipe()
	accepted := make(chan error, 1)
	go func() {
		_, err := theirs.Connect(t.Context(), there)
		accepted <- err
	}()
	link, err := ours.Connect(t.Context(), here)
	require.NoError(t, err)
	require.NoError(t, <-accepted)
	return link
}

func TestTheEmulatorsPageShowsThisFile(t *testing.T) {
	efatest.RequireSnippets(t, "../../docs/emulator.md", "faults_test.go")
}
