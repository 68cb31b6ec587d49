package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestALocalRunNamesTheCutCard(t *testing.T) {
	env := underSim(t, "--devices", "8", "--cut", "efa_5")
	o := start(t, env, "bw", "-d", "all", "-s", "1k,2k", "-t", "2", "-D", "1ms", "--verify").wait()
	o.failedWith(t, "2 of 8 pairs failed (efa_4 with the peer's efa_5, efa_5 with the peer's efa_6)", "never answered")
	require.Regexp(t, `\nefa_3 +-> +efa_4( +[\d.]+\*?){2}\nefa_4 +-> +efa_5 +failed +failed\n`, o.stdout)
	require.Contains(t, o.stdout, "Suspect efa_5, which")
	require.NotContains(t, o.stdout, "Verified")
}

func TestBothEndsNameAFailedPairAndFinishTheOthers(t *testing.T) {
	env := underSim(t, "--devices", "6", "--cut", "efa_4")
	for _, line := range []string{"bw --op read", "bw --op send --verify -b", "pingpong", "pingpong -b"} {
		args := strings.Fields(line + " --json -s 1k,2k -D 1ms")
		listener, address := listen(t, env, slices.Concat(args, []string{"-d", "efa_3,efa_4,efa_5"})...)
		client, server := start(t, env, append(args, "-d", "efa_0,efa_1,efa_2", address)...).wait(), listener.wait()
		client.failedWith(t, "1 of 3 pairs failed (efa_1 with the peer's efa_4)", "never answered")
		server.failedWith(t, "1 of 3 pairs failed (efa_4 with the peer's efa_1)", "never answered")

		near, far := decode[perfReport](t, client.stdout), decode[perfReport](t, server.stdout)
		require.Equal(t, near.Results, far.Results)
		require.Equal(t, far.Hostname, near.PeerHostname)
		require.Equal(t, []pairFailure{{1, "efa_1", "efa_4", near.Failures[0].Error}}, near.Failures)
		want := []string{"efa_0>efa_3", "efa_2>efa_5"}
		if near.Bidirectional {
			want = []string{"efa_0>efa_3", "efa_3>efa_0", "efa_2>efa_5", "efa_5>efa_2"}
		}
		require.Len(t, near.Results, 2)
		for _, r := range near.Results {
			var got []string
			var messages uint64
			for _, p := range r.Pairs {
				got, messages = append(got, p.From+">"+p.To), messages+p.Messages
			}
			require.Equal(t, want, got, line)
			require.Equal(t, r.Messages, messages)
		}
	}
}

func TestASlowCardStandsOut(t *testing.T) {
	fabric, env := newFabric(t, efasim.Config{Devices: efatest.Profiles("p5", "p5", "p5", "p5", "p5")})
	require.NoError(t, fabric.LimitBandwidth("efa_2", 20_000))
	text := start(t, env, "bw", "-d", "all", "--op", "read", "-s", "8k", "-t", "1", "-D", "100ms").wait().succeeded(t)
	require.Regexp(t, `\nefa_1 +-> +efa_2 +0.000\*\nefa_2 +-> +efa_3 +0.000\*\n`, text)
	require.Contains(t, text, "* Less than half as fast as the median pair")
}
