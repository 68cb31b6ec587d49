package main

import (
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

const envProgram = "KVCACHE_TEST_PROGRAM"

// The test binary stands in for the program, which starts copies of itself.
func TestMain(m *testing.M) {
	if os.Getenv(envProgram) != "" {
		main()
		return
	}
	efasim.Main(m, efasim.Config{})
}

func TestEveryPageArrivesThoughADecoderDies(t *testing.T) {
	if efatest.Release(t) < 46 {
		t.Skip("needs rdma-core 46")
	}
	cmd := exec.Command(efatest.Must(os.Executable())(t))
	cmd.Env = append(efatest.Must(efatest.Fabric(t).Environ())(t), envProgram+"=1", "GORACE=atexit_sleep_ms=0")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	t.Logf("%s", out)
	require.Equal(t, 2, strings.Count(string(out), "24 requests, 6 cancelled, 4800 pages checked"))
	require.Contains(t, string(out), "dying with 3 requests under way")
}

func TestADecoderStopsWaitingForARequestThatFailed(t *testing.T) {
	ctx := efatest.Context(t)
	transport := efatest.Own(helpers.OpenTransport(helpers.TransportConfig{}))(t)
	listener := efatest.Own(net.Listen("tcp", "127.0.0.1:0"))(t)
	decoded := make(chan error)
	go func() { decoded <- decode(ctx, transport, listener.Addr().String(), false) }()

	conn := efatest.Own(listener.Accept())(t)
	var first order
	require.NoError(t, json.NewDecoder(conn).Decode(&first))
	_, answer, err := transport.Accept(first.Offer)
	require.NoError(t, err)
	require.NoError(t, json.NewEncoder(conn).Encode(reply{Answer: answer}))
	require.NoError(t, json.NewEncoder(conn).Encode(reply{Error: "no RDMA write"}))

	require.EqualError(t, <-decoded, `request 0: the prefill process says: "no RDMA write"`)
}
