package main

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/cmd/efa/internal/check"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// briefCheck is for tests in which speed must not decide.
var briefCheck = []string{"check", "--duration", "5ms", "--message-size", "4k", "--depth", "4", "--min-percent", "0%"}

func freePort(t *testing.T) string {
	free := efatest.Must(net.Listen("tcp", anyLoopbackPort))(t)
	_, port, _ := net.SplitHostPort(free.Addr().String())
	require.NoError(t, free.Close())
	return port
}

// runRanks starts ranks of two cards each, as torchrun would, and returns rank 0's report.
func runRanks(t *testing.T, env []string, ranks, status int, flags ...string) check.Report {
	port := freePort(t)
	var started []*process
	for rank := range ranks {
		place := []string{fmt.Sprint("RANK=", rank), fmt.Sprint("WORLD_SIZE=", ranks), "MASTER_ADDR=127.0.0.1"}
		own := []string{"--json", "--rendezvous", port, "--device", fmt.Sprintf("efa_%d,efa_%d", 2*rank, 2*rank+1)}
		started = append(started, start(t, slices.Concat(env, place), slices.Concat(briefCheck, own, flags)...))
	}
	first := started[0].wait()
	require.Equal(t, status, first.status, first)
	for _, p := range started[1:] {
		require.Equal(t, outcome{status: status}, p.wait())
	}
	return decode[check.Report](t, first.stdout)
}

func fabricOf(t *testing.T, profile string, devices int) (*efasim.Fabric, []string) {
	return newFabric(t, efasim.Config{Devices: slices.Repeat(efatest.Profiles(profile), devices)})
}

func TestCheckNamesACutCardAndMeasuresTheRest(t *testing.T) {
	for _, profile := range []string{"c5n", "p4d", "p6"} {
		t.Run(profile, func(t *testing.T) {
			fabric, env := fabricOf(t, profile, 8)
			require.NoError(t, fabric.CutLink("efa_5"))
			report := runRanks(t, env, 4, 1)

			require.Len(t, report.Suspects, 1)
			s := report.Suspects[0]
			require.Equal(t, "2 efa_5 failed with each of 5 partners", fmt.Sprint(s.Rank, " ", s.Device, " ", s.Reason))
			require.NotEmpty(t, s.Host)
			require.Equal(t, 2, report.RetestRounds)
			neighbour := report.Ranks[2].Cards[0]
			require.Equal(t, check.OK, neighbour.State)
			require.Positive(t, min(neighbour.Sent, neighbour.Received))
			require.Positive(t, neighbour.RoundTrip)
		})
	}
}

func TestCheckNamesASilentCard(t *testing.T) {
	t.Parallel()
	fabric, env := fabricOf(t, "p6", 6)
	require.NoError(t, fabric.SilenceLink("efa_2", efatest.Patience))
	report := runRanks(t, env, 3, 1, "--timeout", "2s", "--rounds", "3")

	require.Len(t, report.Suspects, 1)
	require.Equal(t, "efa_2", report.Suspects[0].Device)
}

func TestCheckHoldsCardsToAThresholdAndCountsRetransmissions(t *testing.T) {
	t.Parallel()
	fabric, env := fabricOf(t, "p6", 6)
	require.NoError(t, fabric.LimitBandwidth("efa_3", 20_000))
	require.NoError(t, fabric.Retransmit("efa_0", 1))
	report := runRanks(t, env, 3, 1, "--min-bandwidth", "400 kbit/s", "--depth", "1")

	require.Len(t, report.Suspects, 1)
	require.Equal(t, "efa_3", report.Suspects[0].Device)
	require.Contains(t, report.Suspects[0].Reason, "under the 400 kbit/s asked for")
	require.Positive(t, *report.Ranks[0].Cards[0].Counters.Retransmitted)
	require.Zero(t, *report.Ranks[0].Cards[1].Counters.Retransmitted)
}

func TestCheckFailsAHostWithThreeSlowCardsOfFour(t *testing.T) {
	t.Parallel()
	fabric, env := fabricOf(t, "p6", 4)
	for _, name := range []string{"efa_0", "efa_1", "efa_3"} {
		require.NoError(t, fabric.LimitBandwidth(name, 30_000))
	}
	got := start(t, env, "check", "--json", "--duration", "5ms", "--message-size", "4k", "--depth", "1").wait()

	require.Equal(t, 1, got.status, got)
	var slow []string
	for _, s := range decode[check.Report](t, got.stdout).Suspects {
		slow = append(slow, s.Device)
	}
	require.Equal(t, []string{"efa_0", "efa_1", "efa_3"}, slow)
}

func TestCheckDoesNotFailACardThatRanOutOfTime(t *testing.T) {
	t.Parallel()
	fabric, env := fabricOf(t, "p6", 1)
	require.NoError(t, fabric.LimitBandwidth("efa_0", 200_000))
	got := start(t, env, "check", "--rounds", "1", "--duration", "300ms", "--timeout", "1500ms", "--message-size", "4k", "--depth", "1024").wait()

	require.Equal(t, 1, got.status)
	require.Contains(t, got.stdout, "INCOMPLETE: 1 untested card")
	require.Contains(t, got.stdout, "1 of 1 measurement did not finish")
}

func TestCheckWithoutALauncherSaysThatItCheckedOneHost(t *testing.T) {
	text := runEFA(t, append(briefCheck, "--sim")...).succeeded(t)
	require.True(t, strings.HasPrefix(text, emulatedNotice+"\nPASS: no suspect, among 2 cards on one host only\n"), text)

	report := decode[check.Report](t, runEFA(t, append(briefCheck, "--sim", "--json", "--device", "efa_1")...).succeeded(t))
	require.Contains(t, report.Notes[0], "one host only")
	require.NotNil(t, report.Suspects)
}

func TestCheckNamesWhatAHostLacks(t *testing.T) {
	got := start(t, withoutDevices(t), "check").wait()
	require.Equal(t, 1, got.status)
	require.Contains(t, got.stdout, "has no card to check")

}

func TestCheckComparesWithTheBus(t *testing.T) {
	noDriver := threeCards(t, func(p *efasim.Profile) { p.NoDriver = true })
	broken := threeCards(t, func(p *efasim.Profile) { p.OpenFails = true })
	noFile := threeCards(t, func(p *efasim.Profile) { p.Inaccessible = true })
	for _, c := range []struct {
		env         []string
		flags, want string
	}{
		{noDriver, "", "^FAIL.*" + thirdCard + ": has no driver"},
		{noDriver, "--cards 2", "^FAIL.*" + thirdCard},
		{noDriver, "-d efa_0,efa_2", "^FAIL.*" + thirdCard},
		{noDriver, "-d efa_0,efa_1", "^PASS"},
		{broken, "", "^FAIL.*efa_2: cannot be opened"},
		{noFile, "", "^INCOMPLETE: 1 untested card.*had no device file, as efa_2"},
		{noFile, "--cards 2", "^PASS.* 2 cards.*at 100 Gbit/s.*does not apply to emulated cards"},
		{noFile, "--cards 3", "^FAIL.*has 2 cards, where --cards asks for 3"},
		{noFile, "-d efa_0,efa_1", "^PASS"},
		{noFile, "-d efa_0,efa_2", "^FAIL.*efa_2: cannot be opened"},
	} {
		got := start(t, c.env, slices.Concat(briefCheck, strings.Fields(c.flags))...).wait()
		text := strings.Join(strings.Fields(strings.TrimPrefix(got.stdout, emulatedNotice)), " ")
		require.Regexp(t, c.want, text, c.flags)
		require.Equal(t, strings.HasPrefix(text, "PASS"), got.status == 0, text)
	}
}

func TestCheckCountsACardOnceThoughEveryRankHasIt(t *testing.T) {
	fabric, env := fabricOf(t, "p6", 8)
	require.NoError(t, fabric.CutLink("efa_5"))
	report := runRanks(t, env, 4, 1, "--device", "all")
	require.Equal(t, "FAIL: 1 suspect card, among 8 cards on 4 ranks", report.Summary)
	require.Equal(t, "efa_5", report.Suspects[0].Device)
}

func TestCheckSaysWhereTheSizeCameFrom(t *testing.T) {
	_, env := fabricOf(t, "p6", 2)
	env = append(env, "PMI_RANK=0", "PMI_SIZE=2", "MPI_LOCALNRANKS=1")
	start(t, env, briefCheck...).wait().failedWith(t, "2 ranks, by PMI_SIZE, need a place to meet")
	start(t, env, "check", "--size", "3").wait().failedWith(t, "from PMI_SIZE; drop --size, or give --rank too")
	got := start(t, env, slices.Concat(briefCheck, []string{"--rendezvous", "127.0.0.1:" + freePort(t), "--wait", "10ms"})...).wait()
	require.Equal(t, 1, got.status)
	require.Contains(t, got.stdout, "the size of 2 is from PMI_SIZE")
}

func TestCheckNamesAFrozenRank(t *testing.T) {
	t.Parallel()
	_, env := fabricOf(t, "p6", 2)
	place := []string{"check", "--json", "--size", "2", "--rendezvous", "127.0.0.1:" + freePort(t), "--timeout", "2s", "--message-size", "4k"}
	one := start(t, env, slices.Concat(place, []string{"--rank", "1", "-d", "efa_1"})...)
	zero := start(t, env, slices.Concat(place, []string{"--rank", "0", "-d", "efa_0", "--rounds", "20"})...)
	require.Eventually(t, func() bool { // until traffic flows
		return !strings.Contains(start(t, env, "stats", "--json", "-d", "efa_1").wait().stdout, `"tx_pkts": 0`)
	}, efatest.Patience, 50*time.Millisecond)
	one.signal(syscall.SIGSTOP)
	report := decode[check.Report](t, zero.wait().stdout)
	require.Equal(t, "1 hung", fmt.Sprint(report.Suspects[0].Rank, " ", report.Suspects[0].Kind))
	one.signal(syscall.SIGCONT)
	one.wait().failedWith(t, "rank 1 was silent")
}

func TestCheckRefusals(t *testing.T) {
	for args, want := range map[string]string{
		"--rank 1":                               "give --rank from 0",
		"--rendezvous 127.0.0.1":                 "give --rank from 0",
		"--rank 1 --size 2":                      "--rendezvous HOST:PORT",
		"--rank 1 --size 2 --sim":                "start the launcher under efa sim",
		"--size 4k":                              "--message-size",
		"127.0.0.1":                              "after --rendezvous",
		"efa_0":                                  "after --device",
		"--all-pairs --rounds 2":                 "give it or --rounds",
		"--message-size 1G":                      "limited to 1 GiB",
		"--max-latency 200":                      "with its unit",
		"--min-percent 0.7":                      "whole percentage",
		"--message-size 4k-1M":                   "give one size",
		"--rank 1 --size 99999 --rendezvous ::1": "limit of 10000",
	} {
		runEFA(t, strings.Fields("check "+args)...).failedWith(t, want)
	}
}

func TestARendezvousIsAHostAPortOrBoth(t *testing.T) {
	for text, want := range map[string]string{
		"gpu-1": "gpu-1:", "gpu-1:80": "gpu-1:80", "80": ":80", ":80": ":80", "::1": "[::1]:", "[::1]": "[::1]:", "[::1]:80": "[::1]:80",
		"": "", "a:0": "", "a:b": "", "a:70000": "", "tcp://a:80": "", "a b": "",
	} {
		got, err := parseRendezvous(text)
		assert.Equal(t, want == "", err != nil, text)
		if err == nil {
			assert.Equal(t, want, got.String(), text)
		}
	}
}
