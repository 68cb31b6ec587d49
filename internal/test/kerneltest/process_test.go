//go:build kernel

package kerneltest

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestExecDuringTraffic(t *testing.T) {
	p := newPair(t)
	mr := p.b.Register(make([]byte, 8000))
	done := make(chan struct{})
	go func() {
		defer close(done)
		for i := range 10 {
			cmd := exec.Command("ls", "-l", "/proc/self/fd")
			if i%2 == 1 {
				// Go shares its memory with a child until the exec, except for this kind, which gets a copy on write.
				cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER}
			}
			files, err := cmd.CombinedOutput()
			assert.NoError(t, err)
			assert.Contains(t, string(files), "pipe:")
			assert.NotContains(t, string(files), "infiniband", "a child inherits the device or its events")
		}
	}()
	defer func() { <-done }()
	for running := true; running; {
		select {
		case <-done:
			running = false
		default:
		}
		p.requireShared(mr, mr.Bytes())
	}
}

// completionInterrupts counts those of a card, on all CPUs.
func completionInterrupts(t *testing.T, d efa.Device) (total int) {
	for line := range strings.Lines(string(efatest.Must(os.ReadFile("/proc/interrupts"))(t))) {
		if !strings.Contains(line, "efa-comp") || !strings.Contains(line, "@pci:"+d.PCIAddress) {
			continue
		}
		for _, field := range strings.Fields(line)[1:] {
			count, err := strconv.Atoi(field)
			if err != nil {
				break
			}
			total += count
		}
	}
	return total
}

func TestInterruptsWakeWaits(t *testing.T) {
	const pause = time.Second // far longer than a wait spins
	p := newPair(t)
	require.Equal(t, 2, p.b.Dev.NumCompVectors(), "one for each CPU")
	for vector := range p.b.Dev.NumCompVectors() {
		cq := efatest.Own(p.b.Dev.CreateCQ(efa.CQConfig{Vector: vector}))(t)
		qp, to := p.b.NewQP(efa.QPConfig{RecvCQ: cq}), p.toB
		to.QPN = qp.Num()
		for range 2 { // the second wait has to arm the CQ again
			require.NoError(t, qp.PostRecv(efa.Recv(0, p.b.MR.All())))
			ctx, woken := efatest.Context(t), make(chan error, 1)
			go func() { woken <- failure(cq.Wait(ctx, make([]efa.WC, 1))) }()
			time.Sleep(pause)
			require.Empty(t, woken)
			before := completionInterrupts(t, p.b.Dev.Device())

			require.NoError(t, p.a.QP.PostSend(efa.Send(0, to, p.a.SGE(0, 1))))

			require.NoError(t, <-woken)
			require.Greater(t, completionInterrupts(t, p.b.Dev.Device()), before)
			p.a.Complete(1)
		}
	}
}

func TestAKilledProcessLeavesNothingOnTheCard(t *testing.T) {
	if efatest.IsChild(t) {
		n := efatest.NewNode(t, efatest.Config{Device: "efa_1"})
		n.Resolve(n)
		require.NoError(t, n.QP.PostRecv(efa.Recv(0, n.MR.All()), efa.Recv(1, n.MR.All())))
		fmt.Println("QP", n.QP.Num())
		time.Sleep(time.Hour)
	}
	p, card := newPair(t), openCard(t, "efa_1")
	before := efatest.Must(card.Objects())(t)
	child := efatest.Child(t)
	lines := bufio.NewScanner(efatest.Must(child.StdoutPipe())(t))
	require.NoError(t, child.Start())
	toChild := p.toB
	for found := 0; found == 0; found, _ = fmt.Sscanf(lines.Text(), "QP %d", &toChild.QPN) {
		require.True(t, lines.Scan(), "the child ended")
	}
	require.NoError(t, p.a.QP.PostSend(efa.Send(0, toChild, p.a.SGE(0, 1))))
	p.a.Complete(1)
	during := before
	during.PDs = before.PDs + 1
	during.MRs = before.MRs + 1
	during.AHs = before.AHs + 1
	during.CQs = before.CQs + 1
	during.QPs = before.QPs + 1
	require.Equal(t, during, efatest.Must(card.Objects())(t))

	require.NoError(t, child.Process.Kill())
	require.ErrorContains(t, child.Wait(), "killed")

	require.Equal(t, before, efatest.Must(card.Objects())(t))
	require.NoError(t, p.a.QP.PostSend(efa.Send(1, toChild, p.a.SGE(0, 1))))
	wc := p.a.Next()
	require.ErrorContains(t, wc.Err(), "its process is gone")
	p.requireShared(p.b.MR, p.b.Buf)
}
