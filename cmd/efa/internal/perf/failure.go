package perf

import (
	"fmt"
	"slices"
	"strings"
)

// Failure is a pair that has failed. Either of its ends may be at fault.
type Failure struct {
	// Pair is the index in Plan.Devices and Plan.PeerDevices.
	Pair               int
	Device, PeerDevice string
	Err                error
}

// Ends names both devices.
func (f Failure) Ends() string { return f.Device + " with the peer's " + f.PeerDevice }

// PairsError is the error of a run in which some pairs have failed. It matches the error
// of each.
type PairsError struct {
	Failures []Failure
	// Pairs is how many the run had.
	Pairs int
}

// maxNamed is how many pairs an error's one line names.
const maxNamed = 4

func (e *PairsError) Error() string {
	first := e.Failures[0]
	if e.Pairs == 1 {
		return fmt.Sprintf("%s: %v", first.Ends(), first.Err)
	}
	var names []string
	for _, f := range e.Failures[:min(len(e.Failures), maxNamed)] {
		names = append(names, f.Ends())
	}
	if more := len(e.Failures) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	separator := ":"
	if slices.ContainsFunc(e.Failures, func(f Failure) bool { return f.Err.Error() != first.Err.Error() }) {
		separator = "; the first:"
	}
	return fmt.Sprintf("%d of %d pairs failed (%s)%s %v", len(e.Failures), e.Pairs, strings.Join(names, ", "), separator, first.Err)
}

func (e *PairsError) Unwrap() (errs []error) {
	for _, f := range e.Failures {
		errs = append(errs, f.Err)
	}
	return errs
}
