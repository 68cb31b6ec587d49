package bcast

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
)

// ioWorkers is how many calls wait for the file system at once. Disks and file servers need
// many, however few cores there are.
var ioWorkers = max(runtime.GOMAXPROCS(0), 32)

// inParallel calls work for 0 to count-1, in about that order, until one call fails.
func inParallel(ctx context.Context, count, workers int, work func(i int) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var next atomic.Int64
	var all sync.WaitGroup
	for range min(workers, count) {
		all.Go(func() {
			for i := next.Add(1) - 1; i < int64(count) && ctx.Err() == nil; i = next.Add(1) - 1 {
				if err := work(int(i)); err != nil {
					fail(err)
				}
			}
		})
	}
	all.Wait()
	return context.Cause(ctx)
}

// turns bounds how many goroutines do something at once. They take turns in order.
type turns chan struct{}

func (t turns) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (t turns) give() { <-t }
