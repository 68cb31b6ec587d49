package compare_test

import (
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/internal/test/bench/compare"
)

// replay returns the times in order, over and over.
func replay(times ...time.Duration) compare.Round {
	next := -1
	return func() (time.Duration, error) {
		next++
		return times[next%len(times)], nil
	}
}

func TestResultsAreMediansAndRatiosToTheFirst(t *testing.T) {
	method := compare.Method{Runs: 3, Rounds: 3, Requests: 10}
	results, err := method.Measure([]compare.Round{replay(1000, 90000, 900), nil, replay(250)})
	require.NoError(t, err)
	require.Equal(t, "| row | 100.0 ns, 1.00 |  | 25.0 ns, 0.25 |", compare.Row("row", results...))

	_, err = method.Measure([]compare.Round{func() (time.Duration, error) { return 0, io.EOF }})
	require.ErrorIs(t, err, io.EOF)
}
