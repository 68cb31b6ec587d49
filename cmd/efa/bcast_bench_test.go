package main

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/internal/test/efatest"
	"github.com/efa-go/verbs/internal/test/treetest"
)

// The cards are capped far below the emulator's own rate, so that they decide and not the CPU.
const (
	benchRate  = 1 << 20
	benchLimit = 20 * time.Second
	benchSize  = benchRate * int(benchLimit/time.Second)
)

// bcastFault is what befalls one rank. Times count from the start of the others.
type bcastFault struct {
	name          string
	absent, slow  bool
	comes         time.Duration
	signalsMidway syscall.Signal
}

// BenchmarkBcast gives the time until the last healthy receiver has exited, as a ratio to the
// time of one copy. The command's runs from the start of the processes, and the library's from the call.
func BenchmarkBcast(b *testing.B) {
	for _, form := range []string{"library", "command"} {
		for _, receivers := range []int{2, 8, 15} {
			b.Run(fmt.Sprintf("%s/%d", form, receivers), func(b *testing.B) { benchmarkBcast(b, form, receivers, bcastFault{}) })
		}
		for _, fault := range []bcastFault{
			{name: "dead", signalsMidway: syscall.SIGKILL},
			{name: "absent", absent: true},
			{name: "late", comes: benchLimit / 2},
			{name: "slow", slow: true},
			{name: "frozen", signalsMidway: syscall.SIGSTOP},
		} {
			b.Run(form+"/"+fault.name, func(b *testing.B) { benchmarkBcast(b, form, 8, fault) })
		}
	}
}

func benchmarkBcast(b *testing.B, form string, receivers int, fault bcastFault) {
	var worst time.Duration
	for run := 0; b.Loop(); run++ {
		odd := -1
		if fault.name != "" {
			odd = []int{4, 1, 2, 8}[run%4]
		}
		worst = max(worst, timeBcast(b, form, receivers, odd, fault))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(worst)/float64(benchLimit), "worst/limit")
}

func timeBcast(b *testing.B, form string, receivers, odd int, fault bcastFault) time.Duration {
	j := newBcastJob(b, "p5", receivers+1, benchSize)
	j.library = form == "library"
	j.flags = []string{"--memory", fmt.Sprint(benchSize / 3), "--wait", "10m"}
	j.limit(benchRate)
	if fault.slow {
		require.NoError(b, j.fabric.LimitBandwidth(fmt.Sprint("efa_", odd), benchRate/4))
	}
	start := time.Now()
	for rank := range j.ranks {
		if rank != odd || !fault.absent && fault.comes == 0 {
			j.start(rank)
		}
	}
	if j.library {
		j.release()
		start = time.Now()
	}

	var healthy sync.WaitGroup
	ends := make([]time.Duration, len(j.ranks))
	for rank, p := range j.ranks {
		if rank != 0 && rank != odd {
			healthy.Go(func() {
				got := p.wait()
				ends[rank] = time.Since(start)
				assert.Zero(b, got.status, got)
			})
		}
	}
	if fault.comes > 0 {
		time.Sleep(fault.comes)
		j.start(odd)
		j.closeInputs()
	}
	if fault.signalsMidway != 0 {
		time.Sleep(benchLimit / 2)
		j.signal(odd, fault.signalsMidway)
	}
	healthy.Wait()

	j.limit(0)
	if fault.slow || fault.comes > 0 {
		require.Zero(b, j.ranks[odd].wait().status)
	} else if odd > 0 && !fault.absent {
		j.signal(odd, syscall.SIGKILL)
		j.ranks[odd].wait()
	}
	if fault.absent {
		j.signal(0, syscall.SIGKILL)
	}
	require.Equal(b, fault.absent || fault.signalsMidway != 0, j.ranks[0].wait().status != 0)
	for rank, end := range ends {
		if end > 0 && !j.library {
			treetest.RequireCopy(b, j.src, j.dest(rank))
		}
	}
	return slices.Max(ends)
}

// usage is the most that either of two ranks took.
type usage struct {
	memory int // KiB
	cpu    time.Duration
}

func measureBcast(j *bcastJob) (u usage) {
	j.dests[0] = j.src
	j.flags = []string{"--memory", "8M"}
	j.startAll()
	// A child's rusage starts from its parent's peak, so this watches the kernel's other figure.
	peak := regexp.MustCompile(`VmHWM:\s*(\d+)`)
	for running := true; running; time.Sleep(10 * time.Millisecond) {
		running = false
		for _, p := range j.ranks {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
			if found := peak.FindSubmatch(status); found != nil {
				u.memory = max(u.memory, efatest.Must(strconv.Atoi(string(found[1])))(j.t))
				running = true
			}
		}
	}
	j.succeed()
	for _, p := range j.ranks {
		u.cpu = max(u.cpu, p.cmd.ProcessState.UserTime()+p.cmd.ProcessState.SystemTime())
	}
	return u
}

// BenchmarkBcastTenTimes compares jobs of two sizes, on cards with no cap.
func BenchmarkBcastTenTimes(b *testing.B) {
	b.Run("bytes", func(b *testing.B) {
		withBytes := func(size int64) usage {
			j := newBcastJob(b, "p5", 2, 0)
			require.NoError(b, os.Truncate(j.src+"/weights", size))
			return measureBcast(j)
		}
		for b.Loop() {
			small, large := withBytes(300e6), withBytes(3e9)
			b.ReportMetric(float64(large.memory)/1024, "MiB")
			b.ReportMetric(float64(large.memory)/float64(small.memory), "memory-ratio")
		}
	})
	b.Run("files", func(b *testing.B) {
		withFiles := func(count int) usage {
			j := newBcastJob(b, "p5", 2, 0)
			for i := range count {
				treetest.Write(b, fmt.Sprintf("%s/%d/%d", j.src, i/1000, i), make([]byte, 1000))
			}
			return measureBcast(j)
		}
		for b.Loop() {
			small, large := withFiles(10_000), withFiles(100_000)
			b.ReportMetric(float64(large.memory-small.memory)*1024/90_000, "B/file")
			b.ReportMetric(float64(large.cpu)/float64(small.cpu)/10, "CPU/file-ratio")
		}
	})
}
