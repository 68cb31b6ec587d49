// Package doctor finds out whether EFA works on this host, and if not, what to do.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
)

// Status is a check's verdict. Only Fail makes a host unhealthy.
type Status string

// The verdicts.
const (
	OK   Status = "ok"
	Warn Status = "warn"
	Skip Status = "skip"
	Fail Status = "fail"
	// Unfinished says nothing of the host: time ran out, or a signal came.
	Unfinished Status = "unfinished"
)

// Check is one finding. Its JSON form is promised.
type Check struct {
	Name   string `json:"name"`
	Device string `json:"device,omitempty"`
	Direct bool   `json:"direct,omitempty"`
	Status Status `json:"status"`
	// Detail says what was found and, for a failure or a warning, what to do.
	Detail string `json:"detail"`
}

func (c Check) found(status Status, format string, args ...any) Check {
	c.Status = status
	c.Detail = fmt.Sprintf(format, args...)
	return c
}

// because gives the library's own words, which name the cause and what to do.
func (c Check) because(status Status, err error) Check {
	return c.found(status, "%s", err.Error())
}

// Options say what to examine.
type Options struct {
	// Devices is as for inventory.Survey.
	Devices []string
	Direct  bool
	// NoFence leaves out the checks that make writes fail on purpose.
	NoFence bool
	NoGPU   bool
	Timeout time.Duration
}

// Report is the outcome. Its JSON form is promised.
type Report struct {
	// OK is set if every check has finished, and none has failed.
	OK      bool               `json:"ok"`
	Host    inventory.Host     `json:"host"`
	Devices []inventory.Device `json:"devices"`
	Checks  []Check            `json:"checks"`
}

// examination is a report in the making.
type examination struct {
	Options
	mu     sync.Mutex
	report Report
}

func (e *examination) add(checks ...Check) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.report.Checks = append(e.report.Checks, checks...)
}

// timeoutCheck stands for the checks that had not returned when the time was up.
const timeoutCheck = "timeout"

// Examine returns within the timeout, even if a call into the driver never does. The
// checks get nine tenths of it, so that those that can be stopped say where they were.
func Examine(ctx context.Context, o Options) Report {
	e := &examination{Options: o, report: Report{Host: inventory.DescribeHost(), Devices: []inventory.Device{}}}
	late := fmt.Errorf("not finished within %v; raise --timeout", o.Timeout)
	ctx, cancel := context.WithTimeoutCause(ctx, o.Timeout-o.Timeout/10, late)
	defer cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		e.run(ctx)
	}()
	select {
	case <-done:
	case <-time.After(o.Timeout):
		e.add(Check{Name: timeoutCheck}.found(Unfinished, "%v. If that does not help, a call into the driver hangs: see the kernel's log", late))
	}
	return e.conclude()
}

// minStall is the least time for which a device must complete nothing to fail a check.
const minStall = 5 * time.Second

// stall is short enough that a silent device fails before the time is up, unless that
// time is too short to tell.
func (o Options) stall() time.Duration { return max(minStall, o.Timeout/2) }

func (e *examination) run(ctx context.Context) {
	library := checkLibrary()
	e.add(library)
	if library.Status == Fail {
		return
	}
	devices, access := checkAccess(e.Devices)
	e.mu.Lock()
	e.report.Devices = append(e.report.Devices, devices...)
	e.mu.Unlock()
	e.add(access...)
	if len(devices) == 0 {
		return
	}
	e.add(checkDriver(devices[0]), checkLinks(devices), checkLockedMemory(devices[0], e.report.Host.LockedMemory))
	gpus := sync.OnceValue(e.findGPUs)
	var group sync.WaitGroup // so that a device that hangs costs the others no time
	for _, d := range devices {
		group.Go(func() {
			e.moveData(ctx, d)
			e.checkFences(ctx, d)
			e.checkGPUs(ctx, d, gpus()[d.Name])
		})
	}
	group.Wait()
}

// conclude returns a copy, as a check that hangs may yet add to the report.
func (e *examination) conclude() Report {
	e.mu.Lock()
	defer e.mu.Unlock()
	r := e.report
	place := func(c Check) int {
		if c.Name == timeoutCheck {
			return len(r.Devices)
		}
		return slices.IndexFunc(r.Devices, func(d inventory.Device) bool { return d.Name == c.Device })
	}
	r.Checks = slices.SortedStableFunc(slices.Values(r.Checks), func(a, b Check) int { return place(a) - place(b) })
	r.OK = r.Failure() == nil
	return r
}

// Failure describes the first check that failed, or else the first that did not finish.
func (r *Report) Failure() error {
	if at := slices.IndexFunc(r.Checks, func(c Check) bool { return c.Status == Fail }); at >= 0 {
		return errors.New(r.Checks[at].Title() + ": " + r.Checks[at].Detail)
	}
	if at := slices.IndexFunc(r.Checks, func(c Check) bool { return c.Status == Unfinished }); at >= 0 {
		return errors.New("no check failed, but some were " + r.Checks[at].Detail)
	}
	return nil
}

// Title names the check for a person.
func (c Check) Title() string {
	title := strings.TrimSpace(c.Device + " " + c.Name)
	if c.Direct {
		title += " (direct)"
	}
	return title
}
