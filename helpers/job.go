package helpers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"syscall"
	"time"

	"github.com/efa-go/verbs/efa"
)

// job is a set of requests that must each succeed on some path of a link: the chunks of
// a transfer, or one notice. The caller's goroutine runs it, with a worker for each path.
type job struct {
	op       efa.Op
	schedule *schedule
	request  func(*path, Range) (efa.SendWR, error)
	progress func(done, total int)

	window  int // chunks in flight on a path
	timeout time.Duration

	// The rest is the running goroutine's, apart from the two channels.
	moved    chan struct{}
	exits    chan workerExit
	running  int
	reported int
	failed   int
	failure  error // the first
}

type workerExit struct {
	path *path
	err  error
	// untried is set if err is another job's time-out, which came while this one queued.
	untried bool
	// stuck is set if the device may still hold requests.
	stuck error
}

// run returns once no device has a request of j: with nil if they all succeeded.
func (l *Link) run(ctx context.Context, j *job) error {
	cfg := &l.transport.cfg
	j.window, j.timeout = cfg.MaxInFlight/cfg.ChunkSize, cfg.Timeout
	j.moved, j.exits = make(chan struct{}, 1), make(chan workerExit, len(l.paths))

	stuck := l.supervise(ctx, j)
	j.report()
	switch {
	case stuck != nil:
		return fmt.Errorf("a QP could not be closed, so its device may still use the buffer: %w", unprefixed{stuck})
	case j.schedule.bytesDone() == j.schedule.length:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case l.life.Err() != nil:
		return errLinkClosed
	}
	return fmt.Errorf("every path failed (%d); first %w", j.failed, j.failure)
}

// supervise keeps workers on the paths that have not failed, while chunks are left.
func (l *Link) supervise(ctx context.Context, j *job) (stuck error) {
	ctx, stop := context.WithCancel(ctx)
	defer context.AfterFunc(l.life, stop)()
	defer func() { // also if the caller's progress function panics
		for stop(); j.running > 0; j.running-- {
			stuck = cmp.Or(stuck, (<-j.exits).stuck)
		}
	}()

	idle, reserve := l.choosePaths(j.op)
	lastResort := false
	for ctx.Err() == nil && l.life.Err() == nil && j.schedule.bytesDone() < j.schedule.length {
		if len(idle) == 0 && j.running == 0 {
			if idle, reserve, lastResort = reserve, nil, true; len(idle) == 0 {
				break
			}
		}
		for range j.schedule.enlist(len(idle)) {
			go func(p *path) { j.exits <- l.work(ctx, j, p) }(idle[0])
			idle = idle[1:]
			j.running++
		}
		select {
		case <-j.moved:
			j.report()
		case exit := <-j.exits:
			j.running--
			switch {
			case exit.stuck != nil:
				return exit.stuck
			case exit.err == nil:
				idle = append(idle, exit.path)
			case exit.untried && !lastResort:
				reserve = append(reserve, exit.path)
			default:
				j.failed++
				j.failure = cmp.Or(j.failure, fmt.Errorf("%v: %w", exit.path, unprefixed{exit.err}))
			}
		}
	}
	return nil
}

// work takes one turn at a lane of p's device.
func (l *Link) work(ctx context.Context, j *job, p *path) workerExit {
	l.inUse.RLock()
	defer l.inUse.RUnlock()
	var unfinished map[chunk]struct{}
	defer func() { j.schedule.leave(maps.Keys(unfinished)) }()
	if err := cmp.Or(l.life.Err(), ctx.Err()); err != nil {
		return workerExit{path: p, err: err}
	}

	before := p.failure.Load()
	ln, err := p.port.acquire(ctx)
	if err == nil {
		// Else each call that queued for a silent path would spend a time-out of its own on it.
		if now := p.failure.Load(); now != before && !now.timedOut.IsZero() {
			return workerExit{path: p, err: now.err, untried: true, stuck: p.port.release(ln, true)}
		}
		err = ln.drive(ctx, j, p)
	}
	if err != nil && ctx.Err() == nil && l.life.Err() == nil {
		p.fail(err) // before the next worker gets its turn
	}
	exit := workerExit{path: p, err: err}
	if ln == nil {
		return exit
	}
	if err != nil {
		unfinished = ln.inFlight
	}
	// A device that has been removed answers EIO, and touches nothing.
	if err := p.port.release(ln, err == nil); !errors.Is(err, syscall.EIO) {
		exit.stuck = err
	}
	return exit
}

// arrived is called by the workers.
func (j *job) arrived(chunks, bytes int) {
	j.schedule.finish(chunks, bytes)
	if j.progress != nil {
		select {
		case j.moved <- struct{}{}:
		default:
		}
	}
}

func (j *job) report() {
	if done := j.schedule.bytesDone(); j.progress != nil && done > j.reported {
		j.reported = done
		j.progress(done, j.schedule.length)
	}
}
