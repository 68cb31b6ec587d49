package efasim

import (
	"errors"
	"fmt"
	"os"

	"github.com/efa-go/verbs/efasim/internal/spec"
)

// maxLines is the most findings of one kind that Main prints.
const maxLines = 20

// Main runs a package's tests on an emulated fabric, and exits. Call it from
// TestMain.
//
// The run fails if the tests leave a verbs object open, or change a buffer that
// a request in flight is sending. A CQ that overflowed gets a warning. A failed
// run prints its seed, which the environment variable EFASIM_SEED replays.
//
// A process that has inherited a fabric, such as a test binary that a test runs
// again, joins that one and ignores cfg. With EFASIM=off in the environment Main
// starts nothing, so the tests use real hardware, and [Current] returns nil.
func Main(m interface{ Run() int }, cfg Config) { os.Exit(run(m, cfg)) }

func run(m interface{ Run() int }, cfg Config) int {
	off, err := switchedOff()
	if off {
		return m.Run()
	}
	f := Current()
	if err == nil && f == nil {
		f, err = start(cfg, true)
	}
	var seed spec.Reply
	if err == nil {
		seed, err = f.call(spec.Request{Op: spec.OpSeed})
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	status := m.Run()
	overflows, _ := f.overflows(os.Getpid()) // audit reports a fabric that has ended
	for _, o := range overflows[:min(len(overflows), maxLines)] {
		fmt.Fprintf(os.Stderr, "efasim: warning: %v: make a CQ as deep as the queues that feed it\n", o)
	}
	if err := errors.Join(f.audit(), f.Close()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = max(status, 1)
	}
	if status != 0 {
		fmt.Fprintln(os.Stderr, seedAdvice(seed.Value))
	}
	return status
}

func seedAdvice(seed uint64) string {
	return fmt.Sprintf("efasim: the seed was %d; to shuffle the same way again, set %s=%[1]d", seed, envSeed)
}

// audit describes this process's leaks and changed buffers.
func (f *Fabric) audit() error {
	objects, err := f.Objects()
	if err != nil {
		return err
	}
	changed, err := f.changedSources(os.Getpid())
	var problems []error
	for _, c := range changed {
		problems = append(problems, fmt.Errorf("efasim: %v: leave a buffer alone until its request completes", c))
	}
	for _, o := range objects {
		if o.PID == os.Getpid() {
			problems = append(problems, fmt.Errorf("efasim: left open: %v", o))
		}
	}
	if more := len(problems) - maxLines; more > 0 {
		problems = append(problems[:maxLines], fmt.Errorf("efasim: and %d more", more))
	}
	return errors.Join(append(problems, err)...)
}
