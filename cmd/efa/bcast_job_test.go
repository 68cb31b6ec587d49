package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
	"github.com/efa-go/verbs/internal/test/treetest"
)

// bcastJob is a process for each rank, with a card of its own.
type bcastJob struct {
	t      testing.TB
	fabric *efasim.Fabric
	env    []string
	// library runs libraryRank in place of the command.
	library bool
	flags   []string
	src     string
	dests   []string
	ranks   []*process
	inputs  []io.Closer
	address string
}

// newBcastJob makes a source with one file, "weights", of size bytes.
func newBcastJob(t testing.TB, profile string, ranks, size int) *bcastJob {
	j := &bcastJob{t: t, src: t.TempDir(), ranks: make([]*process, ranks)}
	j.fabric = efatest.Own(efasim.StartDetached(efasim.Config{Devices: slices.Repeat(efatest.Profiles(profile), ranks)}))(t)
	j.env = append(efatest.Must(j.fabric.Environ())(t), "EFA_JOB_KEY=secret")
	treetest.Write(t, j.src+"/weights", efatest.Pattern(1, size))
	top := t.TempDir()
	for rank := range ranks {
		j.dests = append(j.dests, fmt.Sprintf("%s/%d", top, rank))
	}
	free := efatest.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	j.address = free.Addr().String()
	require.NoError(t, free.Close())
	return j
}

func (j *bcastJob) dest(rank int) string { return j.dests[rank] }

func (j *bcastJob) limit(bytesPerSecond int) {
	for rank := range j.ranks {
		require.NoError(j.t, j.fabric.LimitBandwidth(fmt.Sprint("efa_", rank), bytesPerSecond))
	}
}

func (j *bcastJob) start(rank int, flags ...string) {
	args := []string{"bcast", j.src, j.dest(rank), "--rank", fmt.Sprint(rank), "--size", fmt.Sprint(len(j.ranks)), "--rendezvous", j.address}
	if !slices.Contains(flags, "--device") {
		args = append(args, "--device", fmt.Sprint("efa_", rank))
	}
	ctx, cancel := context.WithTimeout(j.t.Context(), 4*efatest.Patience)
	j.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, efatest.Must(os.Executable())(j.t), slices.Concat(args, j.flags, flags)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Env = j.env
	if j.library {
		cmd.Env = append(slices.Clip(j.env), envAsLibraryRank+"=1")
		j.inputs = append(j.inputs, efatest.Must(cmd.StdinPipe())(j.t))
	}
	stdout, stderr := efatest.Must(cmd.StdoutPipe())(j.t), efatest.Must(cmd.StderrPipe())(j.t)
	require.NoError(j.t, cmd.Start())
	j.ranks[rank] = &process{j.t, cmd, bufio.NewReader(stdout), bufio.NewReader(stderr)}
}

func (j *bcastJob) startAll() {
	for rank := range j.ranks {
		j.start(rank)
	}
}

// release lets the library's ranks call Broadcast, once all that have started are ready to.
func (j *bcastJob) release() {
	if !j.library {
		return
	}
	for _, p := range j.ranks {
		if p != nil {
			p.await(p.stdout, "ready")
		}
	}
	j.closeInputs()
}

func (j *bcastJob) closeInputs() {
	for _, input := range j.inputs {
		require.NoError(j.t, input.Close())
	}
	j.inputs = nil
}

// signal may come after the rank has ended.
func (j *bcastJob) signal(rank int, sig syscall.Signal) { _ = j.ranks[rank].cmd.Process.Signal(sig) }

// succeed requires that all ranks do, and returns rank 0's output.
func (j *bcastJob) succeed() string {
	outcomes := make([]outcome, len(j.ranks))
	for rank, p := range j.ranks {
		outcomes[rank] = p.wait()
	}
	for _, got := range outcomes {
		require.Zero(j.t, got.status, outcomes)
	}
	return outcomes[0].stdout
}

const envAsLibraryRank = "EFA_TEST_AS_LIBRARY_RANK"

func init() {
	if os.Getenv(envAsLibraryRank) == "" {
		return
	}
	if err := libraryRank(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// libraryRank takes the command's arguments, and broadcasts the weights between regions. It
// prints "ready", and starts when its input ends. It panics for wrong bytes or a leak.
func libraryRank() error {
	flag := func(name string) string { return os.Args[slices.Index(os.Args, "--"+name)+1] }
	cfg := helpers.GroupConfig{Rendezvous: flag("rendezvous")}
	_, err := fmt.Sscan(flag("rank")+" "+flag("size"), &cfg.Rank, &cfg.Size)
	panicOn(err)
	wait, err := parseTime(flag("wait"))
	panicOn(err)
	want, err := os.ReadFile(os.Args[2] + "/weights")
	panicOn(err)

	g, err := helpers.OpenGroup(context.Background(), cfg)
	panicOn(err)
	defer g.Close()
	t, err := helpers.OpenTransport(helpers.TransportConfig{Devices: []string{flag("device")}})
	panicOn(err)
	defer func() { panicOn(t.Close()) }()
	memory := make([]byte, len(want))
	if g.Rank == 0 {
		copy(memory, want)
	}
	var regions []*helpers.Region
	for part := range slices.Chunk(memory, len(memory)/3+1) {
		region, err := t.Register(part, efa.AccessLocalWrite|efa.AccessRemoteRead)
		panicOn(err)
		defer func() { panicOn(region.Close()) }()
		regions = append(regions, region)
	}

	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin) // it only waits
	err = t.Broadcast(context.Background(), g, regions, helpers.BroadcastConfig{Wait: wait})
	if err == nil && !bytes.Equal(memory, want) {
		panic("wrong bytes")
	}
	clear(memory) // no other rank may be reading it now
	panicOn(awaitNoBroadcast())
	return err
}

func awaitNoBroadcast() error {
	stacks := make([]byte, 1<<20)
	for deadline := time.Now().Add(efatest.Patience); ; time.Sleep(time.Millisecond) {
		all := string(stacks[:runtime.Stack(stacks, true)])
		if !strings.Contains(all, "helpers/broadcast") {
			return nil
		}
		if time.Now().After(deadline) {
			return errors.New("goroutines are left:\n" + all)
		}
	}
}

func panicOn(err error) {
	if err != nil {
		panic(err)
	}
}
