package main

import (
	"fmt"
	"io"
	"net"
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
	start(t, env, "bw", "--size", "1M", "--verify=false", "--connect", address).wait().
		failedWith(t, `--size is "1 MiB" here and "4 KiB" there, --verify is "false" here and "true" there`)
	listener.wait().failedWith(t, `--size is "4 KiB" here and "1 MiB" there`)

	listener, address = listen(t, env, "bw")
	start(t, env, "pingpong", address).wait().failedWith(t, `the command is "pingpong" here and "bw" there`)
	listener.wait().failedWith(t, "the command")
}

func TestAListenerTakesWhatItWasNotGivenFromItsPeer(t *testing.T) {
	env := underSim(t)
	listener, address := listen(t, env, "bw", "--json", "--depth", "3")
	near := decode[perfReport](t, start(t, env, "bw", address, "--json", "--op", "send", "-s", "100", "-D", "1ms", "--verify", "-b", "-d", "all").wait().succeeded(t))
	far := decode[perfReport](t, listener.wait().succeeded(t))
	want := perf.Settings{Test: perf.Bandwidth, Op: perf.Send, Sizes: []size.Bytes{100}, Depth: 3, Duration: 1e6, Verify: true, Bidirectional: true}
	require.Equal(t, []perf.Settings{want, want}, []perf.Settings{near.Settings, far.Settings})
	require.Equal(t, []string{"efa_0", "efa_1"}, far.Devices)

	listener, address = listen(t, env, "bw")
	start(t, env, "bw", address, "-d", "efa_0,efa_0,efa_1").wait().failedWith(t, "has 3 devices, and the listener 2")
	listener.wait().failedWith(t, "has 3 devices")
}

func TestUnderALauncherTheEndsNeedNoAddress(t *testing.T) {
	env := append(underSim(t), "WORLD_SIZE=2", "MASTER_ADDR=127.0.0.1", "EFA_RENDEZVOUS="+freePort(t))
	args := []string{"bw", "--json", "-s", "1k", "-D", "1ms"}
	zero := start(t, slices.Concat(env, []string{"RANK=0"}), slices.Concat(args, []string{"-d", "efa_0"})...)
	one := start(t, slices.Concat(env, []string{"RANK=1"}), slices.Concat(args, []string{"-d", "efa_1"})...)
	require.Equal(t, []string{"efa_1"}, decode[perfReport](t, zero.wait().succeeded(t)).PeerDevices)
	require.Empty(t, one.wait().succeeded(t))

	three := slices.Concat(env, []string{"RANK=0", "WORLD_SIZE=3"})
	start(t, three, args...).wait().failedWith(t, "takes two ranks", "the size of 3 is from WORLD_SIZE", "--local")
	start(t, three, append(args, "--local")...).wait().succeeded(t)
	start(t, append(underSim(t), "SLURM_PROCID=0", "SLURM_NTASKS=2"), args...).wait().succeeded(t) // a batch script
}

func TestAFrozenPeerEndsTheRun(t *testing.T) {
	t.Parallel()
	listener, connector := pair(t, underSim(t), "bw", "--duration", "1h", "--timeout", "2s")
	connector.underWay().signal(syscall.SIGSTOP)
	listener.wait().failedWith(t, "the peer was silent")
	connector.signal(syscall.SIGKILL)
	connector.wait()
}

func TestATakenPortAndAClosedOne(t *testing.T) {
	env := underSim(t)
	taken := efatest.Own(net.Listen("tcp", anyLoopbackPort))(t)
	start(t, env, "bw", "--listen", taken.Addr().String()).wait().failedWith(t, "address already in use", "a free port")

	// The port of an outgoing connection is ours, and nothing listens on it.
	closed := efatest.Own(net.Dial("tcp", taken.Addr().String()))(t).LocalAddr().String()
	start(t, env, "bw", "--connect", closed, "--timeout", "100ms").wait().failedWith(t, "connection refused", "--listen")
}

func TestASecondConnectorIsToldThatTheListenerIsBusy(t *testing.T) {
	env := underSim(t)
	listener, address := listen(t, env, "pingpong", "--duration", "1h")
	first := start(t, env, "pingpong", address).underWay()
	start(t, env, "pingpong", address).wait().failedWith(t, address+" is busy with another peer", "--listen and a free port")

	first.signal(syscall.SIGINT)
	require.Equal(t, outcome{stderr: "efa: interrupted\n", status: 130}, first.wait(), "the first run went on")
	listener.wait().failedWith(t, "the peer stopped")
}

func TestAListenerOutlivesProbes(t *testing.T) {
	env, args := underSim(t), []string{"pingpong", "--duration", "1ms"}
	listener, address := listen(t, env, args...)
	require.NoError(t, efatest.Must(net.Dial("tcp", address))(t).Close())
	efatest.Own(net.Dial("tcp", address))(t) // this one stays, and says nothing
	for _, sent := range []string{"GET /healthz HTTP/1.1\r\n\r\n", `{"efa_check":1}` + "\n"} {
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
