//go:build linux && cgo

package efasim_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// programs are roles that run in place of efasim.Main.
var programs = map[string]func(){
	"owner": func() {
		must(efasim.Start(efasim.Config{}))
		must(openDevice(devA))
		fmt.Println("ready")
		_, _ = os.Stdin.Read(make([]byte, 1))
	},
	"restart": func() {
		for _, devices := range []int{1, efasim.MaxDevices} {
			f := must(efasim.Start(efasim.Config{Devices: slices.Repeat([]efasim.Profile{profile("p5")}, devices)}))
			ctx := must(openDevice(devices - 1))
			fmt.Println(must(verbs.GetDeviceName(ctx.Device)), efasim.Current() == f, errOf(efasim.Start(efasim.Config{})))
			fmt.Println(f.Close(), f.Close(), efasim.Current() == nil, errOf(verbs.AllocPD(ctx)), f.CutLink("efa_0"))
		}
	},
	"late": func() {
		_, _ = verbs.GetDeviceList(new(int32))
		fmt.Println(efasim.Current() == nil, errOf(efasim.Start(efasim.Config{})))
	},
}

// envWithoutFabric is an environment with no fabric, and a TMPDIR too long for a socket's name.
func envWithoutFabric(t *testing.T) (env []string, tmp string) {
	fabric(t)
	tmp = filepath.Join(t.TempDir(), strings.Repeat("x", 60))
	require.NoError(t, os.Mkdir(tmp, 0o700))
	return append(os.Environ(), "EFASIM_FABRIC=", "TMPDIR="+tmp), tmp
}

// child is a process that the test talks to by lines.
type child struct {
	*exec.Cmd
	in     *os.File
	out    *bufio.Reader
	stderr bytes.Buffer
}

func startChild(t *testing.T, role string, env []string) *child {
	c := &child{Cmd: self(t, role, env)}
	stdin, in, err := os.Pipe()
	require.NoError(t, err)
	defer stdin.Close()
	c.Stdin, c.in, c.Stderr, c.out = stdin, in, &c.stderr, bufio.NewReader(must(c.StdoutPipe()))
	c.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	require.NoError(t, c.Start())
	t.Cleanup(func() {
		in.Close()
		_ = c.Process.Kill()
		_ = c.Wait()
	})
	return c
}

func (c *child) line() string { return strings.TrimSpace(must(c.out.ReadString('\n'))) }

// deviceOf finds the device process of a process that has no other children.
func deviceOf(t testing.TB, owner int) int {
	for _, path := range must(filepath.Glob("/proc/[0-9]*/stat")) {
		stat, _ := os.ReadFile(path)
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		if len(fields) > 1 && fields[1] == strconv.Itoa(owner) {
			return must(strconv.Atoi(filepath.Base(filepath.Dir(path))))
		}
	}
	require.FailNow(t, "no device process")
	return 0
}

func eventuallyEmpty(t *testing.T, dir string) {
	assert.Eventually(t, func() bool { return len(must(os.ReadDir(dir))) == 0 }, patience, time.Millisecond)
}

func TestTwoProcesses(t *testing.T) {
	f := fabric(t)
	a := newNode(t, devA)
	if inChild() {
		b := newNode(t, devB)
		b.resolve(a)
		b.recv(1, b.sge(0, 64))
		fmt.Println(b.qp.QPNum, b.Addr, b.RKey, f.Seed())
		b.ok(1)
		require.NoError(t, f.FailNext("efa_0", efasim.AnyQP, efasim.BadResponse))
		fmt.Println("injected")
		time.Sleep(patience)
		return
	}
	toB := dest{ah: keep(t, verbs.DestroyAH)(a.tryAH(newHost(t, devB).gid)), qkey: testQKey}
	before := must(f.Objects())
	peer := startChild(t, "test", os.Environ())
	var far remote
	var seed uint64
	must(fmt.Sscan(peer.line(), &toB.qpn, &far.addr, &far.key, &seed))
	assert.Equal(t, f.Seed(), seed)
	assert.Contains(t, must(f.Objects()), efasim.Object{Kind: efasim.KindQP, Device: "efa_1", Num: toB.qpn, PID: peer.Process.Pid})

	a.post(send(1, toB, a.sge(0, 64)))
	a.ok(1)
	require.Equal(t, "injected", peer.line())
	readBack := read(2, toB, far, a.sge(64, 64))
	a.post(readBack)
	a.ends(2, efasim.BadResponse)
	a.post(readBack)
	a.ok(2)
	assert.Equal(t, a.mem[:64], a.mem[64:128])

	a.post(send(3, toB)) // waits for a receive
	f.Drain()
	require.NoError(t, peer.Process.Kill())
	require.Error(t, peer.Wait())
	a.ends(3, efasim.NoSuchQP)
	assert.Equal(t, before, must(f.Objects()))
}

func TestClosingAContextFreesItsObjects(t *testing.T) {
	f := fabric(t)
	before := must(f.Objects())
	h := &host{t: t, ctx: must(openDevice(devA))}
	h.pd = must(verbs.AllocPD(h.ctx))
	require.NoError(t, verbs.QueryGID(h.ctx, 1, 0, &h.gid))
	channel := must(verbs.CreateCompChannel(h.ctx))
	must(h.tryQP(h.config(on(must(verbs.CreateCQ(h.ctx, 1, nil, nil, 0))))))
	must(h.tryAH(h.gid))
	must(h.tryRegister(memory(t, page), 0))
	var kinds []efasim.Kind
	for _, o := range must(f.Objects()) {
		kinds = append(kinds, o.Kind)
	}
	assert.ElementsMatch(t, []efasim.Kind{
		efasim.KindContext, efasim.KindPD, efasim.KindChannel, efasim.KindCQ, efasim.KindQP, efasim.KindAH, efasim.KindMR,
	}, kinds)
	require.NoError(t, verbs.DestroyCompChannel(channel))
	require.NoError(t, verbs.CloseDevice(h.ctx))
	assert.Equal(t, before, must(f.Objects()))
}

func TestMainJudgesTheRun(t *testing.T) {
	switch os.Getenv(envRole) {
	case "clean":
		works(pair(t))
	case "leak":
		must(verbs.AllocPD(must(openDevice(devB))))
	case "change":
		a, b, toB := pair(t)
		a.post(send(1, toB, a.sge(0, 8)))
		drain()
		a.mem[0]++
		b.recv(2, b.sge(0, 8))
		a.ok(1)
	case "overflow":
		h := newHost(t, devA)
		a := h.newNode(on(h.newCQ(2, nil)))
		r := read(1, a.resolve(a), a.at(0), a.sge(8, 8))
		a.post(r, r, r)
		drain()
	case "fail":
		t.Fail()
	case "panic":
		panic("on purpose")
	case "hardware":
		assert.Nil(t, efasim.Current())
		assert.Empty(t, os.Getenv("EFASIM_FABRIC"))
	default:
		checkEachRole(t)
	}
}

func checkEachRole(t *testing.T) {
	t.Parallel()
	env, tmp := envWithoutFabric(t)
	for _, c := range []struct{ role, setting, complaint string }{
		{"clean", "EFASIM=on", ""},
		{"hardware", "EFASIM= Off", ""},
		{"clean", "EFASIM=maybe", `EFASIM is "maybe"`},
		{"clean", "EFASIM_FLUSH= Destroy", ""},
		{"clean", "EFASIM_FLUSH=late", `EFASIM_FLUSH is "late": set it to err or destroy`},
		{"clean", "EFASIM_QPN=1", `EFASIM_QPN is "1": set it to same or new`},
		{"clean", "EFASIM_SEED=x", `EFASIM_SEED is "x"`},
		{"clean", "EFASIM_FABRIC=" + tmp, "has ended"},
		{"leak", "EFASIM=on", "left open: PD 0 on efa_1"},
		{"change", "EFASIM=on", "changed while QP 0 on efa_0"},
		{"fail", "EFASIM_SEED=42", "set EFASIM_SEED=42"},
		{"panic", "EFASIM_SEED=43", "set EFASIM_SEED=43"},
	} {
		out, err := self(t, c.role, append(env, c.setting)).CombinedOutput()
		assert.Equal(t, c.complaint != "", err != nil, "%v: %s", c, out)
		assert.Equal(t, c.complaint != "", bytes.Contains(out, []byte("efasim:")), "%v: %s", c, out)
		assert.Contains(t, string(out), c.complaint)
	}
	out := must(self(t, "overflow", env).CombinedOutput())
	assert.Contains(t, string(out), "efasim: warning: CQ 0 on efa_0")
	eventuallyEmpty(t, tmp)
}

func TestNothingIsLeftBehind(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(c *child, device int) error{
		"exit":          func(c *child, _ int) error { return c.in.Close() },
		"Ctrl-C":        func(c *child, _ int) error { return syscall.Kill(-c.Process.Pid, syscall.SIGINT) },
		"kill -9":       func(c *child, _ int) error { return c.Process.Kill() },
		"device killed": func(_ *child, device int) error { return syscall.Kill(device, syscall.SIGKILL) },
		"device told":   func(_ *child, device int) error { return syscall.Kill(device, syscall.SIGTERM) },
	} {
		t.Run(name, func(t *testing.T) {
			env, tmp := envWithoutFabric(t)
			owner := startChild(t, "owner", env)
			require.Equal(t, "ready", owner.line())
			folders := must(os.ReadDir(tmp))
			require.Len(t, folders, 1)
			assert.Equal(t, os.ModeDir|0o700, must(folders[0].Info()).Mode())
			device := deviceOf(t, owner.Process.Pid)
			require.NoError(t, end(owner, device))
			eventuallyEmpty(t, tmp)
			assert.Eventually(t, func() bool { return errOf(os.Readlink(fmt.Sprintf("/proc/%d/exe", device))) != nil }, patience, time.Millisecond)
		})
	}
}

func TestTheNextStartCleansUpWhenBothWereKilled(t *testing.T) {
	t.Parallel()
	env, tmp := envWithoutFabric(t)
	living, doomed := startChild(t, "owner", env), startChild(t, "owner", env)
	require.Equal(t, "readyready", living.line()+doomed.line())
	device := deviceOf(t, doomed.Process.Pid)
	require.NoError(t, errors.Join(syscall.Kill(device, syscall.SIGSTOP), doomed.Process.Kill(), errOf(doomed.Process.Wait())))
	require.NoError(t, syscall.Kill(device, syscall.SIGKILL))
	require.Len(t, must(os.ReadDir(tmp)), 2)
	assert.Eventually(t, func() bool {
		return self(t, "restart", env).Run() == nil && len(must(os.ReadDir(tmp))) == 1
	}, patience, time.Millisecond)
}

func TestAClientIsToldWhenTheDeviceDies(t *testing.T) {
	if inChild() {
		a := newNode(t, devA)
		fmt.Println("ready")
		fmt.Println(verbs.GetAsyncEvent(a.ctx, new(verbs.AsyncEvent)) != nil, errOf(verbs.AllocPD(a.ctx)))
		a.next()
	}
	t.Parallel() // the other parallel tests run while it waits two seconds for the client to be ended
	env, _ := envWithoutFabric(t)
	client := startChild(t, "test", env)
	require.Equal(t, "ready", client.line())
	require.NoError(t, syscall.Kill(deviceOf(t, client.Process.Pid), syscall.SIGKILL))
	assert.Equal(t, "true "+syscall.EIO.Error(), client.line())
	assert.Error(t, client.Wait())
	assert.Contains(t, client.stderr.String(), "the device process is gone; ending process")
}

func TestStartAgainAfterClose(t *testing.T) {
	t.Parallel()
	env, tmp := envWithoutFabric(t)
	const round = " true efasim: this process already has a fabric: use Current, or Close it first\n" +
		"<nil> <nil> true input/output error efasim: the fabric is closed\n"
	assert.Equal(t, "efa_0"+round+"efa_31"+round, string(must(self(t, "restart", env).Output())))
	assert.Empty(t, must(os.ReadDir(tmp)))
	assert.Contains(t, string(must(self(t, "late", env).Output())), "true efasim: libibverbs has already listed")
}

func TestTrace(t *testing.T) {
	var trace bytes.Buffer
	if !ranInChild(t, efasim.Config{Trace: &trace}) {
		a, b, toB := pair(t)
		works(a, b, toB)
		a.post(read(1, toB, b.at(-1), a.sge(0, 8)))
		a.next()
		require.Error(t, verbs.DeallocPD(a.pd))
		return
	}
	for _, line := range []string{
		`efa_1: process \d+: create QP 0, SRD, for 64 requests and 64 receives: ok`,
		`efa_0: process \d+: modify QP 0 from RTR to RTS: ok`,
		`efa_0: QP 0: request \d+: send of 64 bytes, peer QP 0 on efa_1`,
		`efa_1: QP 0: completion of receive \d+, by a send of 64 bytes from QP 0: success`,
		`efa_0: QP 0: completion of request \d+: bad rkey, range or access`,
		`efa_0: process \d+: free PD 0: device or resource busy`,
	} {
		assert.Regexp(t, "(?m)^efasim: "+line+"$", trace.String())
	}
}

func TestTheTraceShowsAnOverflow(t *testing.T) {
	needs(t, releaseEvents)
	var trace bytes.Buffer
	if ranInChild(t, efasim.Config{Trace: &trace}) {
		assert.Regexp(t, `(?m)^efasim: efa_0: CQ 0: overflow: .* 2 entries`, trace.String())
		return
	}
	h := newHost(t, devA)
	a := h.newNode(on(h.newCQ(2, nil)))
	r := read(1, a.resolve(a), a.at(0), a.sge(8, 8))
	a.post(r, r, r)
	drain()
}

func TestConfigIsChecked(t *testing.T) {
	assert.Equal(t, "p5en", profile(" P5EN ").Name)
	assert.Equal(t, profile("p5"), profile("P5.48xlarge"))
	assert.Equal(t, 2048, profile("p6-b300.48xlarge").MaxSQDepth)
	assert.False(t, profile("p5en").DataInOrder)
	assert.ErrorContains(t, errOf(efasim.HostNamed("p5.4xlarge")), "choose one of p4d.24xlarge")
	assert.ErrorContains(t, errOf(efasim.ProfileNamed("p7")), `no profile "p7": choose one of c5n, p4d, p5, p5en, p6`)
	odd := profile("p5")
	odd.MaxSQDepth = 100
	for want, cfg := range map[string]efasim.Config{
		"33 devices":            {Devices: make([]efasim.Profile, 33)},
		"efa_1: SubCQs is 0":    {Devices: []efasim.Profile{profile("p5"), {}}},
		"must be powers of":     {Devices: []efasim.Profile{odd}},
		"LockedMemory is -1:":   {LockedMemory: -1},
		"65 GPUs":               {GPUs: make([]efasim.PCIPlace, 65)},
		"GPU 0: the path":       {GPUs: []efasim.PCIPlace{{Path: "pci0000:00/../0000:00:01.0"}}},
		"NUMANode is -2":        {GPUs: []efasim.PCIPlace{{NUMANode: -2}}},
		"0000:10:00.0 is taken": {GPUs: []efasim.PCIPlace{{Path: "pci0000:00/0000:10:00.0/0000:77:00.0"}}},
	} {
		assert.ErrorContains(t, errOf(efasim.StartDetached(cfg)), want)
	}
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "absent"))
	assert.ErrorContains(t, errOf(efasim.StartDetached(efasim.Config{})), "absent")
}

func TestGarbageOnASocketHarmsNobodyElse(t *testing.T) {
	fabric(t)
	a, b, toB := pair(t)
	dir := must(os.Open(os.Getenv("EFASIM_FABRIC")))
	defer dir.Close()
	for name, network := range map[string]string{"verbs": "unixpacket", "control": "unix"} {
		for _, garbage := range [][]byte{{1}, make([]byte, 40), {2, 39: 0}, bytes.Repeat([]byte{0xff}, 500)} {
			conn := must(net.Dial(network, fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), name)))
			must(conn.Write(garbage))
			works(a, b, toB)
			require.NoError(t, conn.Close())
		}
	}
}

func TestANilOrZeroFabricRefusesEveryCall(t *testing.T) {
	for _, f := range []*efasim.Fabric{nil, {}} {
		errs := efatest.CallEveryMethod(t, f)
		assert.NoError(t, errs["Close"])
		assert.ErrorContains(t, errs["Environ"], "there is no fabric")
		assert.ErrorContains(t, errs["CutLink"], "there is no fabric")
	}
}
