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
)

// Check is one finding. Its JSON form is promised.
type Check struct {
	Name   string `json:"name"`
	Device string `json:"device,omitempty"`
	Direct bool   `json:"direct,omitempty"`
	Status Status `json:"status"`
	// Detail says what was found and, for a failure or a warning, the cure.
	Detail string `json:"detail"`
}

func (c Check) found(status Status, format string, args ...any) Check {
	c.Status, c.Detail = status, fmt.Sprintf(format, args...)
	return c
}

// because gives the library's own words, which name the cause and the cure.
func (c Check) because(status Status, err error) Check {
	return c.found(status, "%s", strings.TrimPrefix(strings.TrimPrefix(err.Error(), c.Device+": "), "efa: "))
}

// Options say what to examine.
type Options struct {
	// Devices is as for inventory.Names.
	Devices []string
	Direct  bool
	Timeout time.Duration
}

// Report is the outcome. Its JSON form is promised.
type Report struct {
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

// Examine returns within the timeout, even if a call into the driver never does. The
// checks get nine tenths of it, so that those that can be stopped say where they were.
func Examine(ctx context.Context, o Options) Report {
	e := &examination{Options: o, report: Report{Host: inventory.DescribeHost(), Devices: []inventory.Device{}}}
	late := fmt.Errorf("no answer within %v; check that the security group allows all traffic to and from itself, "+
		"and see the kernel's log, or raise --timeout", o.Timeout)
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
		e.add(Check{Name: "timeout"}.because(Fail, late))
	}
	return e.conclude()
}

func (e *examination) run(ctx context.Context) {
	library := checkLibrary()
	if e.add(library); library.Status == Fail {
		return
	}
	devices, access := checkAccess(e.Devices)
	e.mu.Lock()
	e.report.Devices = append(e.report.Devices, devices...)
	e.mu.Unlock()
	if e.add(access...); len(devices) == 0 {
		return
	}
	e.add(checkDriver(devices[0]), checkLockedMemory(devices[0], e.report.Host.LockedMemory))
	var group sync.WaitGroup // so that a device that hangs costs the others no time
	for _, d := range devices {
		group.Go(func() { e.moveData(ctx, d) })
	}
	group.Wait()
}

// conclude returns a copy, as a check that hangs may yet add to the report.
func (e *examination) conclude() Report {
	e.mu.Lock()
	defer e.mu.Unlock()
	r := e.report
	place := func(c Check) int {
		return slices.IndexFunc(r.Devices, func(d inventory.Device) bool { return d.Name == c.Device })
	}
	r.Checks = slices.SortedStableFunc(slices.Values(r.Checks), func(a, b Check) int { return place(a) - place(b) })
	r.OK = r.Failure() == nil
	return r
}

// Failure describes the first check that failed, if any did.
func (r *Report) Failure() error {
	at := slices.IndexFunc(r.Checks, func(c Check) bool { return c.Status == Fail })
	if at < 0 {
		return nil
	}
	return errors.New(r.Checks[at].Title() + ": " + r.Checks[at].Detail)
}

// Title names the check for a person.
func (c Check) Title() string {
	title := strings.TrimSpace(c.Device + " " + c.Name)
	if c.Direct {
		title += " (direct)"
	}
	return title
}
