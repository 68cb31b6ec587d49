//go:build bench

// Command bench measures the host's CPU time to post a request and reap its
// completion, for C and for package efa side by side. make bench builds and runs it,
// and docs/performance.md gives the method.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"slices"
	"strings"
	"time"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim"
)

// op is what a workload posts. The values are those of enum op in loop.h.
type op int

const (
	opWrite op = iota
	opRead
	opSendRecv
	opInline
	opEmptyPoll
)

func (o op) String() string {
	return [...]string{"RDMA write", "RDMA read", "send and receive", "inline send", "empty poll"}[o]
}

// workload is one row of a table. A round posts perQP requests on each QP, batch at a
// time, and polls as many at a time.
type workload struct {
	op                       op
	batch, qps, depth, perQP int
}

const (
	defaultDepth = 128
	messageSize  = 64
	inlineSize   = 32
	qkey         = 0x1234
)

func simple(o op, batch int) workload { return workload{o, batch, 1, defaultDepth, defaultDepth} }

func (w workload) String() string {
	switch {
	case w.op == opEmptyPoll:
		return w.op.String()
	case w.qps > 1:
		return fmt.Sprintf("%v, batch %d, %d QPs", w.op, w.batch, w.qps)
	case w.depth != defaultDepth:
		return fmt.Sprintf("%v, batch %d, depth %d", w.op, w.batch, w.depth)
	}
	return fmt.Sprintf("%v, batch %d", w.op, w.batch)
}

// loop is a contender set up for a workload. Each half of a round times itself.
type loop interface {
	post() (time.Duration, error)
	reap() (time.Duration, error)
	close() error
}

type contender struct {
	name string
	open func(device string, w workload) (loop, error)
}

var (
	inC      = contender{"C", openC(false)}
	provider = contender{"Provider", openGo(goStyle{})}
	direct   = contender{"Direct", openGo(goStyle{direct: true})}

	runs   = flag.Int("runs", 10, "runs to take the median of")
	rounds = flag.Int("rounds", 100, "rounds in a run")
	only   = flag.String("only", "", "measure only the row of this name")
	python = flag.String("python", "", "compare with pyverbs under this interpreter, instead")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() (err error) {
	profile, err := efasim.ProfileNamed("p5en")
	if err != nil {
		return err
	}
	// Each contender has a device, so that each can have all its QPs.
	fabric, err := efasim.Start(efasim.Config{Devices: slices.Repeat([]efasim.Profile{profile}, 6), Seed: 1})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, fabric.Close()) }()
	fabric.Pause()
	release, err := verbs.LoadedRelease()
	if err != nil {
		return err
	}
	fmt.Printf("Host CPU time for each request on an emulated device, rdma-core %v, median of %d runs\n\n", release, *runs)

	if *python != "" {
		return table(fabric, []contender{inC, provider, {"pyverbs", openPython}}, []workload{simple(opRead, 1), simple(opRead, 32)})
	}
	var rows []workload
	for _, o := range []op{opWrite, opSendRecv, opInline} {
		rows = append(rows, simple(o, 1), simple(o, 8), simple(o, 32))
	}
	rows = append(rows, simple(opEmptyPoll, 1),
		workload{opWrite, 32, 16, defaultDepth, 32}, workload{opWrite, 32, 256, defaultDepth, 32},
		workload{opWrite, 32, 1, 10 * defaultDepth, 10 * defaultDepth})
	return table(fabric, []contender{
		inC, {"C, thread domain", openC(true)}, provider, direct,
		{"Direct, rebuilt", openGo(goStyle{direct: true, rebuild: true})},
	}, rows)
}

// table prints each contender's time, and its ratio to the first's.
func table(fabric *efasim.Fabric, contenders []contender, rows []workload) error {
	fmt.Print("| Workload |")
	for _, c := range contenders {
		fmt.Printf(" %s |", c.name)
	}
	fmt.Printf("\n|---|%s\n", strings.Repeat("--:|", len(contenders)))
	for _, w := range rows {
		if *only != "" && !strings.EqualFold(w.String(), *only) {
			continue
		}
		times, err := measure(fabric, contenders, w)
		if err != nil {
			return fmt.Errorf("%v: %w", w, err)
		}
		fmt.Printf("| %v | %.1f ns |", w, median(times[0]))
		for _, own := range times[1:] {
			ratios := make([]float64, len(own))
			for run := range own {
				ratios[run] = own[run] / times[0][run]
			}
			fmt.Printf(" %.1f ns, %.2f |", median(own), median(ratios))
		}
		fmt.Println()
	}
	return nil
}

// measure returns the nanoseconds for each request, by contender and by run. The
// contenders take turns at every round, so that all meet the same noise.
func measure(fabric *efasim.Fabric, contenders []contender, w workload) (times [][]float64, err error) {
	loops := make([]loop, len(contenders))
	for i, c := range contenders {
		if loops[i], err = c.open(fmt.Sprint("efa_", i), w); err != nil {
			return nil, fmt.Errorf("%s: %w", c.name, err)
		}
		defer func() { err = errors.Join(err, loops[i].close()) }()
	}
	times = make([][]float64, len(loops))
	for range *runs {
		samples := make([][]float64, len(loops))
		for range max(*rounds/w.qps, 5) {
			for i, l := range loops {
				took, err := round(fabric, l)
				if err != nil {
					return nil, fmt.Errorf("%s: %w", contenders[i].name, err)
				}
				samples[i] = append(samples[i], float64(took)/float64(w.qps*w.perQP))
			}
		}
		for i := range loops {
			times[i] = append(times[i], median(samples[i]))
		}
	}
	return times, nil
}

func round(fabric *efasim.Fabric, l loop) (time.Duration, error) {
	posting, err := l.post()
	if err != nil {
		return 0, err
	}
	fabric.Drain()
	reaping, err := l.reap()
	return posting + reaping, err
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
