package check

import (
	"context"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestMissingRanksAreNamedAndTheRestJudged(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 8, 2)
	c.absent, c.speed, c.Wait = map[int]bool{3: true, 4: true, 6: true}, map[cardID]Rate{{7, 0}: 0}, 2*time.Second

	require.Equal(t, []string{"3  missing", "4  missing", "6  missing", "7 efa_0 failed"}, suspects(c.run(t)))
	require.Contains(t, c.report.Text(80), "ranks 3-4, 6: did not join within 2s")
}

// misbehave has rank 3 of 8 do f once it has its first assignment. Its partner sees
// failures, and efa_0 of rank 7 is slow.
func misbehave(t *testing.T, timeout time.Duration, f func(*connection)) *Report {
	c := newCluster(t, 8, 2)
	c.absent, c.speed, c.Timeout = map[int]bool{3: true}, map[cardID]Rate{{3, 0}: 0, {3, 1}: 0, {7, 0}: 0.3}, timeout
	rank := c.connect(t, 3)
	c.others.Go(func() {
		for range 2 {
			_, err := rank.receive(t.Context(), efatest.Patience)
			assert.NoError(t, err)
		}
		f(rank)
	})
	return c.run(t)
}

func TestARankThatDiesOrHangsIsNamedAndNotItsPartner(t *testing.T) {
	t.Parallel()
	require.Equal(t, []string{"3  died", "7 efa_0 slow"}, suspects(misbehave(t, efatest.Patience, func(c *connection) { c.close() })))
	require.Equal(t, []string{"3  hung", "7 efa_0 slow"}, suspects(misbehave(t, time.Second, func(c *connection) {
		m, _ := c.receive(t.Context(), efatest.Patience)
		assert.Contains(t, m.Refusal, "this rank hung in round 1")
	})))
}

func TestImpossibleResultsAreRefused(t *testing.T) {
	trip := RoundTrip{1, 1}
	for _, outcomes := range [][]outcome{
		{{Sent: 1, RoundTrip: trip}},
		{{Sent: 1, RoundTrip: trip}, {Sent: -1, RoundTrip: trip}},
		{{Sent: 1, RoundTrip: trip}, {Sent: 1e19, RoundTrip: trip}},
		{{Sent: 1, RoundTrip: trip}, {}},
		{{Sent: 1, RoundTrip: trip}, {Error: strings.Repeat("x", maxMessage)}},
	} {
		report := misbehave(t, efatest.Patience, func(c *connection) { c.send(message{Outcomes: outcomes}, efatest.Patience) })
		require.Equal(t, []string{"3  failed", "7 efa_0 slow"}, suspects(report))
	}
}

func TestARankMayTakeLongToFindItsCards(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2, 1)
	c.Timeout = 2 * time.Second
	c.offered = func(rank int, _ *offer) { time.Sleep(time.Duration(rank) * (c.Timeout + time.Second/2)) }
	require.True(t, c.run(t).Passed)
}

func TestTheRestAreJudgedWhenRankZeroHangsOnItsCards(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 4, 1)
	c.Wait, c.Timeout, c.speed = 3*time.Second, 3*time.Second, map[cardID]Rate{{2, 0}: 0}
	c.offered = func(rank int, _ *offer) {
		if rank == 0 {
			<-t.Context().Done()
		}
	}
	require.Equal(t, []string{"0  missing", "2 efa_0 failed"}, suspects(c.run(t)))
}

func TestStrangersDoNotEndTheJob(t *testing.T) {
	c := newCluster(t, 4, 2)
	for _, text := range []string{
		"", "GET / HTTP/1.1\r\n\r\n", "{}\n", `{"efa_check":1}` + "\n", `{"efa_check":1,"hello":{"rank":-1,"ranks":4}}` + "\n",
		`{"efa_check":2,"hello":{"rank":1,"ranks":4}}` + "\n", strings.Repeat("x", 2*maxMessage),
	} {
		conn := efatest.Own(net.Dial("tcp", c.Rendezvous))(t)
		go func() { _, _ = io.WriteString(conn, text) }()
	}
	require.NoError(t, efatest.Must(net.Dial("tcp", c.Rendezvous))(t).Close())

	require.True(t, c.run(t).Passed)
}

func TestRanksThatDoNotBelongAreToldWhy(t *testing.T) {
	c := newCluster(t, 2, 1)
	c.absent = map[int]bool{1: true}
	refused := func(change func(*Config), want string) {
		config := c.configOf(1)
		change(&config)
		_, err := Run(t.Context(), config)
		assert.ErrorContains(t, err, want)
	}
	c.measured = func(_ context.Context, rank int, a assignment, _ []outcome) {
		if rank == 1 && a.Round == 1 {
			refused(func(*Config) {}, "has begun without this rank")
		}
	}
	c.others.Go(func() {
		refused(func(c *Config) { c.Job = "other" }, "belongs to another job")
		refused(func(c *Config) { c.Ranks = 3 }, "its job has 2 ranks")
		c.start(t.Context(), 1)
	})
	require.True(t, c.run(t).Passed)
}

func TestARankMayRestartButNotComeTwice(t *testing.T) {
	c := newCluster(t, 3, 1)
	c.absent = map[int]bool{1: true, 2: true}
	first := c.connect(t, 1)
	c.others.Go(func() {
		_, _ = first.receive(t.Context(), efatest.Patience)
		_, err := Run(t.Context(), c.configOf(1))
		assert.ErrorContains(t, err, "it has a rank 1 already, on by-hand")

		first.close()
		for refused := true; refused; { // until rank 0 has seen it go
			again := c.connect(t, 1)
			m, _ := again.receive(t.Context(), efatest.Patience)
			if refused = m.Refusal != ""; !refused {
				c.start(t.Context(), 2)
				m, _ = again.receive(t.Context(), efatest.Patience)
				assert.NotNil(t, m.Assignment)
			}
			again.close()
		}
	})
	require.Equal(t, []string{"1  died"}, suspects(c.run(t)))
}

func TestAnInterruptedRunReportsWhatItHas(t *testing.T) {
	c := newCluster(t, 4, 1)
	ctx, interrupt := context.WithCancel(t.Context())
	c.measured = func(ctx context.Context, rank int, a assignment, _ []outcome) {
		if a.Round == 2 && rank == 0 {
			interrupt()
		}
		if a.Round == 2 {
			<-ctx.Done()
		}
	}
	report := c.runUntil(ctx)

	require.ErrorIs(t, c.errs[0], context.Canceled)
	require.Equal(t, Verdict{Summary: "INCOMPLETE: no suspect, among 4 cards on 4 ranks; the check was interrupted"}, report.Verdict)
	require.Len(t, report.Measurements, 2)
}

func TestARankGivesUpOnRankZero(t *testing.T) {
	for answer, want := range map[string]string{
		"":                 "did not answer",
		"HTTP/1.1 400\r\n": "sent what efa check does not",
		`{"efa_check":1,"assignment":{"tasks":[{"card":7}]}}` + "\n": "sent what efa check does not",
		`{"efa_check":1,"refusal":"\u001b[2J"}` + "\n":               `refused it: \x1b[2J`,
	} {
		c := newCluster(t, 2, 1)
		config := c.configOf(1)
		if answer == "" {
			config.Timeout = time.Millisecond
			config.Wait = 500 * time.Millisecond
		}
		c.others.Go(func() { _, c.errs[1] = Run(t.Context(), config) })
		efatest.Must(io.WriteString(efatest.Own(c.listener.Accept())(t), answer))(t)
		c.others.Wait()
		require.ErrorContains(t, c.errs[1], want)

		require.NoError(t, c.listener.Close())
		config.Wait = 10 * time.Millisecond
		_, err := Run(t.Context(), config)
		require.ErrorContains(t, err, "rank 1 could not reach rank 0 within 10ms")
	}
}

func TestOnlyANameMakesRankZeroListenEverywhere(t *testing.T) {
	for _, host := range []string{"127.0.0.1", "::1", "fe80::1%eth0", "localhost", "LocalHost"} {
		require.Equal(t, host, listenHost(host))
	}
	require.Empty(t, listenHost("gpu-1"))
}

func TestAPartnerNeedsTheKey(t *testing.T) {
	loopback, l := netip.MustParseAddr("127.0.0.1"), newSessionListener()
	defer l.close()
	first := task{First: true, Address: netip.AddrPortFrom(loopback, efatest.Must(l.listen(loopback, efatest.Patience))(t)), Key: l.key + 1}

	stranger := efatest.Own(l.connect(t.Context(), first, 1, forwards, efatest.Patience))(t)
	_, err := stranger.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF)

	first.Key = l.key
	partner := efatest.Own(l.connect(t.Context(), first, 1, forwards, efatest.Patience))(t)
	accepted := efatest.Own(l.connect(t.Context(), task{}, 1, forwards, efatest.Patience))(t)
	require.Equal(t, partner.LocalAddr().String(), accepted.RemoteAddr().String())
}
