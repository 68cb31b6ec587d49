//go:build bench

// Command bench measures the host's CPU time to post a request and reap its
// completion, for C, libfabric and package efa side by side. make bench builds and runs
// it, and docs/performance.md gives the method.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"log"
	"regexp"
	"slices"
	"time"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/bench/compare"
)

// loop is a contender set up for a workload. Each half of a round times itself.
type loop interface {
	post() (time.Duration, error)
	reap() (time.Duration, error)
	close() error
}

type contender struct {
	name string
	open func(device string, w workload) (loop, error)
	// takes, if set, says which workloads it can do.
	takes func(workload) bool
}

func writesOnly(w workload) bool { return w.op == opWrite }
func oneThread(w workload) bool  { return !w.twoCores }

var (
	inC      = contender{name: "C", open: openC(false)}
	provider = contender{name: "Provider", open: openGo(goStyle{})}
	direct   = contender{name: "Direct", open: openGo(goStyle{direct: true})}
	segments = contender{name: "Direct, segments", open: openGo(goStyle{direct: true, build: asSegments}), takes: writesOnly}

	runs   = flag.Int("runs", 10, "runs to take the median of")
	rounds = flag.Int("rounds", 50, "rounds in a run")
	only   = flag.String("only", "", "measure only the workloads that this regular expression matches in full")
	python = flag.String("python", "", "compare with pyverbs under this interpreter, instead")

	libfabric = flag.String("libfabric", "libfabric.so.1", "the libfabric to compare with")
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
	fabric, err := efasim.Start(efasim.Config{Devices: slices.Repeat([]efasim.Profile{profile}, 11), Seed: 1})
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
		return workloadTable(fabric, []contender{inC, provider, {name: "pyverbs", open: openPython}}, simple(opRead, 1), simple(opRead, 32))
	}
	var rows []workload
	for _, o := range []op{opWrite, opSendRecv, opInline} {
		rows = append(rows, simple(o, 1), simple(o, 8), simple(o, 32))
	}
	rows = append(rows, simple(opEmptyPoll, 1),
		workload{op: opWrite, batch: 32, qps: 16, depth: defaultDepth, perQP: 32},
		workload{op: opWrite, batch: 32, qps: 256, depth: defaultDepth, perQP: 32},
		workload{op: opWrite, batch: 32, qps: 1, depth: 10 * defaultDepth, perQP: 10 * defaultDepth},
		workload{op: opWrite, batch: 1, qps: 1, depth: 2048, perQP: 1024, twoCores: true},
		workload{op: opWrite, batch: 32, qps: 1, depth: 2048, perQP: 1024, twoCores: true})
	err = workloadTable(fabric, []contender{
		inC, {"C, thread domain", openC(true), oneThread},
		provider, {"Provider, segments", openGo(goStyle{build: asSegments}), writesOnly},
		direct, segments,
	}, rows...)
	if err != nil {
		return err
	}
	others, err := loadLibfabric(*libfabric)
	if err != nil {
		return err
	}
	fmt.Println()
	return contenderTable(fabric, append([]contender{
		inC, provider, direct, segments,
		{name: "Direct, with MR.SGE and Remote.Slice", open: openGo(goStyle{direct: true, build: sliced})},
		{name: "Direct, with efa.Write", open: openGo(goStyle{direct: true, build: byValue})},
		{name: "Direct, to two QPs in a batch", open: openGo(goStyle{direct: true, build: twoDestinations})},
		{name: "Package verbs", open: openVerbs},
	}, others...), simple(opWrite, 1), simple(opWrite, 32))
}

// chosen applies the flag -only.
func chosen(workloads []workload) ([]workload, error) {
	pattern, err := regexp.Compile("(?i)^(" + cmp.Or(*only, ".*") + ")$")
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(workloads, func(w workload) bool { return !pattern.MatchString(w.String()) }), nil
}

// workloadTable prints a row for each workload.
func workloadTable(fabric *efasim.Fabric, contenders []contender, workloads ...workload) error {
	workloads, err := chosen(workloads)
	if err != nil {
		return err
	}
	var names []string
	for _, c := range contenders {
		names = append(names, c.name)
	}
	fmt.Println(compare.Heading("Workload", names...))
	for _, w := range workloads {
		switch results, err := measure(fabric, contenders, w); {
		case errors.Is(err, errOneCPU):
			fmt.Printf("| %v | %v |\n", w, err)
		case err != nil:
			return fmt.Errorf("%v: %w", w, err)
		default:
			fmt.Println(compare.Row(w.String(), results...))
		}
	}
	return nil
}

// contenderTable prints a row for each contender.
func contenderTable(fabric *efasim.Fabric, contenders []contender, workloads ...workload) error {
	workloads, err := chosen(workloads)
	if len(workloads) == 0 {
		return err
	}
	var names []string
	rows := make([][]compare.Result, len(contenders))
	for _, w := range workloads {
		results, err := measure(fabric, contenders, w)
		if err != nil {
			return fmt.Errorf("%v: %w", w, err)
		}
		names = append(names, w.String())
		for i := range rows {
			rows[i] = append(rows[i], results[i])
		}
	}
	fmt.Println(compare.Heading("Contender", names...))
	for i, c := range contenders {
		fmt.Println(compare.Row(c.name, rows[i]...))
	}
	return nil
}

func measure(fabric *efasim.Fabric, contenders []contender, w workload) (_ []compare.Result, err error) {
	var second *secondCore
	if w.twoCores {
		second, err = startSecondCore()
		defer second.stop()
		if err != nil {
			return nil, err
		}
	}
	all := make([]compare.Round, len(contenders))
	for i, c := range contenders {
		if c.takes != nil && !c.takes(w) {
			continue
		}
		var l loop
		if l, err = c.open(fmt.Sprint("efa_", i), w); err != nil {
			return nil, fmt.Errorf("%s: %w", c.name, err)
		}
		defer func() { err = errors.Join(err, l.close()) }()
		if w.twoCores { // its polls are always a round behind
			if _, err = l.post(); err != nil {
				return nil, fmt.Errorf("%s: %w", c.name, err)
			}
		}
		// Only the second of two rounds counts. In the first, the caches hold the code and the
		// queues of another contender, which helps those that share code with it.
		all[i] = func() (took time.Duration, err error) {
			for range 2 {
				if took, err = round(fabric, l, w, second); err != nil {
					return 0, fmt.Errorf("%s: %w", c.name, err)
				}
			}
			return took, nil
		}
	}
	requests := w.qps * w.perQP
	return compare.Method{Runs: *runs, Rounds: max(*rounds*defaultDepth/requests, 5), Requests: requests}.Measure(all)
}

// round leaves the device's work out of the time, and requires that the device did it all.
func round(fabric *efasim.Fabric, l loop, w workload, second *secondCore) (time.Duration, error) {
	if second != nil {
		fabric.Drain()
		return second.overlap(l)
	}
	posting, err := l.post()
	if err != nil {
		return 0, err
	}
	if done := fabric.Drain(); done != w.requests() {
		return 0, fmt.Errorf("the card completed %d requests of %d", done, w.requests())
	}
	reaping, err := l.reap()
	return posting + reaping, err
}
