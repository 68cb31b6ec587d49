package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/cmd/efa/internal/perf"
	"github.com/efa-go/verbs/cmd/efa/internal/size"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/cudatest"
	"github.com/efa-go/verbs/internal/test/efatest"
)

const anyLoopbackPort = "127.0.0.1:0"

func listen(t *testing.T, env []string, args ...string) (p *process, address string) {
	p = start(t, env, slices.Concat(args, []string{"--listen", anyLoopbackPort})...)
	return p, p.await(p.stderr, "listening on")
}

// pair starts both ends, each on a device of its own.
func pair(t *testing.T, env []string, args ...string) (listener, connector *process) {
	listener, address := listen(t, env, slices.Concat(args, []string{"--device", "efa_1"})...)
	return listener, start(t, env, slices.Concat(args, []string{"--connect", address})...)
}

// underWay returns once p has printed its heading.
func (p *process) underWay() *process {
	p.await(p.stdout, "SIZE")
	return p
}

func TestTwoProcessesUnderOneSim(t *testing.T) {
	env := underSim(t)
	for _, command := range [][]string{{"pingpong"}, {"pingpong", "--verify"}, {"bw"}, {"bw", "--verify"}} {
		listener, connector := pair(t, env, append(command, "--json", "--size", "1,8k", "--duration", "20ms")...)
		near, far := decode[perfReport](t, connector.wait().succeeded(t)), decode[perfReport](t, listener.wait().succeeded(t))
		require.Equal(t, near.Results, far.Results)
		require.Equal(t, []string{"efa_1"}, near.PeerDevices)
		require.Len(t, near.Results, 2)
		for i, r := range near.Results {
			require.Equal(t, near.Sizes[i], r.Size)
			require.InEpsilon(t, float64(r.Messages)*float64(r.Size)/r.Elapsed.Seconds(), r.BytesPerSecond, 1e-9)
			require.Equal(t, command[0] == "pingpong", r.RoundTrip != nil)
		}
	}
}

func TestCtrlCOnEitherEndStopsBoth(t *testing.T) {
	env := underSim(t)
	for _, command := range [][]string{{"pingpong"}, {"bw", "--verify"}, {"bw", "--op", "send"}} {
		for hit := range 2 {
			listener, connector := pair(t, env, append(command, "--duration", "1h")...)
			ends := []*process{listener.underWay(), connector.underWay()}
			ends[hit].signal(syscall.SIGINT)
			require.Equal(t, outcome{stderr: "efa: interrupted\n", status: 130}, ends[hit].wait())
			require.Equal(t, outcome{stderr: "efa: the peer stopped: \"interrupted\"\n", status: 1}, ends[1-hit].wait())
		}
	}
}

func TestCtrlCStopsAnEndThatIsAlone(t *testing.T) {
	waiting, _ := listen(t, underSim(t), "bw")
	for _, p := range []*process{waiting, start(t, nil, "bw", "--sim", "--duration", "1h").underWay()} {
		p.signal(syscall.SIGINT)
		require.Equal(t, outcome{stderr: "efa: interrupted\n", status: 130}, p.wait())
	}
}

func TestAPeerThatDiesEndsTheRun(t *testing.T) {
	listener, connector := pair(t, underSim(t), "bw", "--duration", "1h")
	connector.underWay().signal(syscall.SIGKILL)
	listener.wait().failedWith(t, "the peer hung up")
	connector.wait()
}

func TestDefaultsFollowTheDevice(t *testing.T) {
	newest := perf.Read
	if efatest.Release(t) >= releaseWrite {
		newest = perf.Write
	}
	for profile, op := range map[string]perf.Op{"c5n": perf.Send, "p4d": perf.Read, "p6": newest} {
		o := runEFA(t, "bw", "--sim", "--profile", profile, "--verify", "--duration", "1ms", "--depth", "4", "--json")
		report := decode[perfReport](t, o.succeeded(t))
		require.Equal(t, op, report.Op)
		require.Len(t, report.Results, len(report.Sizes))
	}
}

func TestDefaultsFollowTheWeakerEnd(t *testing.T) {
	_, env := newFabric(t, efasim.Config{Devices: efatest.Profiles("p6", "c5n")})
	listener, connector := pair(t, env, "bw", "--verify", "--duration", "1ms")
	require.Contains(t, connector.wait().succeeded(t), "\nsend between efa_0 and the peer's efa_1, depth 64")
	require.Contains(t, listener.wait().succeeded(t), "Verified")
}

func TestValuesReadAsTyped(t *testing.T) {
	report := decode[perfReport](t, runEFA(t, "bw", "--sim", "--json", "--op", " Send_IMM ", "--device", "EFA_1, efa_0",
		"--size", " 1 kib - 4K", "--size", "100", "--depth", " 3 ", "--duration", "1 MS").succeeded(t))
	require.Equal(t, perf.Settings{Test: perf.Bandwidth, Op: perf.SendImm, Sizes: []size.Bytes{1024, 2048, 4096, 100}, Depth: 3, Duration: 1e6}, report.Settings)
	require.Equal(t, []string{"efa_1", "efa_0"}, report.Devices)
}

func TestPingPongDrawsAHistogram(t *testing.T) {
	text := runEFA(t, "pingpong", "--sim", "--duration", "5ms").succeeded(t)
	require.Regexp(t, `\n +64 B +[\d,]+( +[\d.]+[nµm]?s){6}\n`, text)
	require.Regexp(t, `< \d+µs +[\d,]+ #{40}\n`, text)
}

func TestAListenerRefusesWhatItLacksBeforeItListens(t *testing.T) {
	env := underSim(t, "--profile", "p4d")
	start(t, env, "bw", "--op", "write", "--listen", anyLoopbackPort).wait().failedWith(t, "not supported", "RDMA write")
	start(t, env, "bw", "--direct", "--listen", anyLoopbackPort).wait().failedWith(t, "not supported", "the direct path")
}

func TestOtherSettingsAreNamedAtBothEnds(t *testing.T) {
	env := underSim(t)
	listener, address := listen(t, env, "bw", "--size", "4k", "--verify")
	start(t, env, "bw", "--size", "1M", "--connect", address).wait().
		failedWith(t, `--size is "1 MiB" here and "4 KiB" there, --verify is "not given" here and "given" there`)
	listener.wait().failedWith(t, `--size is "4 KiB" here and "1 MiB" there`)
}

func TestAPeerThatBreaksTheProtocol(t *testing.T) {
	env := underSim(t)
	for _, c := range []struct{ sent, timeout, want string }{
		{"HTTP/1.1 400\r\n\r\n", "1m", `not efa pingpong or efa bw: it sent "HTTP/1.1 400"`},
		{"\x1b[2J" + strings.Repeat("x", 1000) + "\n", "1m", `it sent "\x1b[2Jxxx`},
		{strings.Repeat("\x00", 65<<10), "1m", "a line of over 65536 bytes"},
		{`{"efa":"abort","reason":"\u001b` + strings.Repeat("y", 9000) + "\"}\n", "1m", `the peer stopped: "\x1byyy`},
		{`{"efa":"hello","hello":{"protocol":2}}` + "\n", "1m", "the same version"},
		{`{"efa":"hello","hello":{"protocol":1,"settings":{"sizes":[99999999999]}}}` + "\n", "1m", "other settings"},
		{`{"efa":"end"}` + "\n", "1m", `"end" where "hello" was due`},
		{"{", "1s", "silent for 1s"},
		{`{"efa":"failed","pair":1}` + "\n", "1m", "no such pair"},
	} {
		peer := efatest.Own(net.Listen("tcp", anyLoopbackPort))(t)
		connector := start(t, env, "bw", "--timeout", c.timeout, peer.Addr().String())
		conn := efatest.Must(peer.Accept())(t)
		_, _ = io.WriteString(conn, c.sent) // the command may hang up half way
		for lines := bufio.NewScanner(conn); lines.Scan() && !strings.Contains(lines.Text(), "abort"); {
			require.Contains(t, lines.Text(), "hello")
		}
		conn.Close()
		o := connector.wait()
		o.failedWith(t, c.want)
		require.Less(t, len(o.stderr), 600)
	}
}

func TestATakenPortAndAClosedOne(t *testing.T) {
	env := underSim(t)
	taken := efatest.Own(net.Listen("tcp", anyLoopbackPort))(t)
	start(t, env, "bw", "--listen", taken.Addr().String()).wait().failedWith(t, "address already in use", "a free port")

	// The port of an outgoing connection is ours, and nothing listens on it.
	closed := efatest.Own(net.Dial("tcp", taken.Addr().String()))(t).LocalAddr().String()
	start(t, env, "bw", "--connect", closed, "--timeout", "100ms").wait().failedWith(t, "connection refused", "--listen")
}

func TestVerifyFailsOnOtherBytes(t *testing.T) {
	env := underSim(t)
	for _, op := range []string{"send", "read"} {
		args := []string{"bw", "--verify", "--op", op, "--size", "1k", "--json"}
		listener, address := listen(t, env, args...)
		connector := connectThroughEditor(t, env, args, address, `"seed":\d+`, `"seed":1`)
		for _, o := range []outcome{connector.wait(), listener.wait()} {
			o.failedWith(t, "the data is corrupt")
			require.Contains(t, decode[perfReport](t, o.stdout).Error, "the data is corrupt")
		}
	}
}

// connectThroughEditor starts a client whose messages reach the listener with what matches
// pattern replaced.
func connectThroughEditor(t *testing.T, env, args []string, address, pattern, replacement string) *process {
	relay := efatest.Own(net.Listen("tcp", anyLoopbackPort))(t)
	connector := start(t, env, append(args, relay.Addr().String())...)
	client, server := efatest.Must(relay.Accept())(t), efatest.Must(net.Dial("tcp", address))(t)
	go func() {
		_, _ = io.Copy(client, server) // it ends when either hangs up
		client.Close()
	}()
	go func() {
		edit := regexp.MustCompile(pattern)
		for lines := bufio.NewScanner(client); lines.Scan(); {
			fmt.Fprintln(server, edit.ReplaceAllString(lines.Text(), replacement))
		}
		server.Close()
	}()
	return connector
}

func TestAListenerRefusesAnImpossibleResult(t *testing.T) {
	env, args := underSim(t), []string{"bw", "--verify", "--size", "1k", "--duration", "1ms"}
	listener, address := listen(t, env, args...)
	connectThroughEditor(t, env, args, address, `"messages":\d+,"elapsed_ns":\d+,"bytes_per_second":[^,]+`,
		`"messages":18446744073709551615,"elapsed_ns":1,"bytes_per_second":1e300`).wait()
	o := listener.wait()
	o.failedWith(t, "a result that is impossible")
	require.NotRegexp(t, "Verified|EiB|-1", o.stdout)
}

func TestAListenerOutlivesProbes(t *testing.T) {
	env, args := underSim(t), []string{"pingpong", "--duration", "1ms"}
	listener, address := listen(t, env, args...)
	require.NoError(t, efatest.Must(net.Dial("tcp", address))(t).Close())
	efatest.Own(net.Dial("tcp", address))(t) // this one stays, and says nothing
	for _, sent := range []string{"GET /healthz HTTP/1.1\r\n\r\n", "\x16\x03\x01\x02\x00\x01\x00\x01", `{"efa_check":1}` + "\n"} {
		probe := efatest.Own(net.Dial("tcp", address))(t)
		efatest.Must(io.WriteString(probe, sent))(t)
		answer, _ := io.ReadAll(probe) // the listener may reset it
		require.Empty(t, answer)
	}
	start(t, env, append(args, address)...).wait().succeeded(t)
	listener.wait().succeeded(t)
}

func TestPerftestsFlags(t *testing.T) {
	report := decode[perfReport](t, runEFA(t, "bw", "--sim", "--json", "-d", "efa_1", "--devices", "efa_0", "-s", "4096", "-t", "2", "-D", "0.001", "-b").succeeded(t))
	require.Equal(t, []string{"efa_1", "efa_0"}, report.Devices)
	require.Equal(t, perf.Settings{Test: perf.Bandwidth, Op: report.Op, Sizes: []size.Bytes{4096}, Depth: 2, Duration: 1e6, Bidirectional: true}, report.Settings)

	for op, largest := range map[string]size.Bytes{"send": 8 * size.KiB, "read": 8 * size.MiB} {
		sizes := decode[perfReport](t, runEFA(t, "pingpong", "--sim", "--json", "-a", "-D", "1ms", "--op", op).succeeded(t)).Sizes
		require.Equal(t, []size.Bytes{2, 4, largest}, []size.Bytes{sizes[0], sizes[1], sizes[len(sizes)-1]})
	}
}

func TestGPUMemory(t *testing.T) {
	env := cudatest.Environ(underSim(t), cudatest.Build(t))
	for _, command := range [][]string{{"bw", "--depth", "4"}, {"pingpong"}} {
		text := start(t, env, append(command, "--gpu", "--verify", "--size", "100,8k", "--duration", "1ms")...).wait().succeeded(t)
		require.Contains(t, text, "GPU memory")
		require.Contains(t, text, "Verified")
	}
	start(t, append(env, "CUDA_VISIBLE_DEVICES="), "bw", "--gpu").wait().failedWith(t, "GPU")
}

func TestEachGPUUsesItsOwnDevices(t *testing.T) {
	_, env := newFabric(t, cudatest.Topology())
	env = cudatest.Environ(env, cudatest.Build(t))
	run := func(flags string) outcome {
		return start(t, env, strings.Fields("bw --json --verify --op read -s 1k -t 2 -D 1ms "+flags)...).wait()
	}
	for flags, want := range map[string]string{
		"--gpus all":              "[0 0 1 1] [efa_0 efa_1 efa_2 efa_3]",
		"--gpus 1":                "[1 1] [efa_2 efa_3]",
		"--gpus 00000000:CB:00.0": "[1 1] [efa_2 efa_3]",
		"--gpus 1 --device efa_0": "[1] [efa_0]",
		"--gpu":                   "[0] [efa_0]",
	} {
		report := decode[perfReport](t, run(flags).succeeded(t))
		require.Equal(t, want, fmt.Sprint(report.GPUs, report.Devices), flags)
	}
	for _, flags := range []string{"--gpu 1", "--gpu ALL", "--gpu 0,1", "--gpu cb:00.0", "--gpu 1 --listen"} {
		run(flags).failedWith(t, "--gpu takes no value", "--gpus")
	}
	run("--gpus 2").failedWith(t, "no GPU 2; use 0 to 1")
	run("--gpus all --device efa_0").failedWith(t, "drop --device")
}
