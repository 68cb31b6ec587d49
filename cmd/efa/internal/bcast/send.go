package bcast

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/efa-go/verbs/helpers"
)

// Report is the outcome at rank 0.
type Report struct {
	Contents
	Ranks int `json:"ranks"`
	// Seconds runs until every rank has its copy, or has been given up.
	Seconds float64 `json:"seconds"`
	// BytesPerSecond is the rate at which the data left rank 0. It is 0 if no rank took it all.
	BytesPerSecond float64 `json:"bytes_per_second"`
	// Failed has the ranks that went without, in order.
	Failed []Failure `json:"failed"`
}

// Failure is a rank that went without. It has no Host if it never came.
type Failure struct {
	Rank   int    `json:"rank"`
	Host   string `json:"host,omitempty"`
	Reason string `json:"reason"`
}

// Progress is the state of a Send.
type Progress struct {
	// Sent is how many of the Total bytes have left rank 0.
	Sent, Total int64
	// Absent has the ranks that have not come.
	Absent []int
}

// ProgressInterval is the time between two calls of Send's show.
const ProgressInterval = 200 * time.Millisecond

// sender is rank 0's state.
type sender struct {
	Config
	group   helpers.Group
	ring    ring
	encoder *encoder
	// localMemory is the share of rank 0's own copy, or 0 if it makes none.
	localMemory int64

	mu sync.Mutex
	// first and last are the first and the latest progress of the stream.
	first, last sample
}

type sample struct {
	at   time.Time
	sent int64
}

// Send is rank 0's part. An error means that the broadcast as a whole failed; the ranks that
// went without are in the Report.
func Send(ctx context.Context, g helpers.Group, cfg Config, show func(Progress)) (_ *Report, err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	ranks, err := openRoster(ctx, g)
	if err != nil {
		return nil, err
	}
	s := &sender{Config: cfg, group: g}
	defer func() { err = errors.Join(err, s.ring.close()) }()
	if err := s.prepare(ctx); err != nil {
		s.callOff(ctx, err, ranks)
		return nil, err
	}
	if err := put(ctx, g, announcementKey, announcement{Format: s.encoder.format}); err != nil {
		return nil, err
	}

	start := time.Now()
	stopShowing := every(ProgressInterval, func() { show(s.progress(ranks)) })
	failed, err := s.send(ctx)
	stopShowing()
	if err != nil {
		return nil, err
	}
	report := &Report{Contents: s.encoder.source.contents(), Ranks: g.Size, Seconds: time.Since(start).Seconds(), Failed: []Failure{}}
	report.BytesPerSecond = s.rate(start)
	greetings, err := ranks.close(ctx, cfg.Host)
	if err != nil {
		return nil, err
	}
	for _, rank := range slices.Sorted(maps.Keys(failed)) {
		hello := greetings[rank]
		reason := cmp.Or(hello.Failure, fmt.Sprint(failed[rank]))
		report.Failed = append(report.Failed, Failure{Rank: rank, Host: printable(hello.Host), Reason: printable(reason)})
	}
	return report, nil
}

func (s *sender) prepare(ctx context.Context) error {
	source, err := scan(ctx, s.Src)
	if err != nil {
		return err
	}
	copies, err := source.needsCopy(s.Dest)
	if err != nil {
		return err
	}
	if copies {
		s.localMemory = min(s.Memory/4, int64(ioWorkers)*localBuffer)
	}
	memory := s.Memory - s.localMemory
	s.encoder, err = newEncoder(source, memory, s.group.Size-1)
	if err != nil {
		return err
	}
	if err := s.ring.open(s.Devices); err != nil {
		return err
	}
	return s.ring.alloc(s.encoder.format, memory)
}

// callOff tells the other ranks why nothing comes. It stays a moment for those that are
// still starting, which would else look for rank 0 until their --wait is over.
func (s *sender) callOff(ctx context.Context, reason error, ranks *roster) {
	const linger = 3 * time.Second
	if put(ctx, s.group, announcementKey, announcement{Failure: reason.Error()}) != nil {
		return
	}
	select {
	case <-ranks.allFailed:
	case <-time.After(min(linger, s.Wait)):
	case <-ctx.Done():
	}
}

// send returns the ranks that went without.
func (s *sender) send(ctx context.Context) (failed map[int]error, err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var localErr error
	var local sync.WaitGroup
	if s.localMemory > 0 {
		local.Go(func() { localErr = copyLocal(ctx, s.encoder.source, s.dest(s.encoder.format), s.localMemory) })
	}
	failed = map[int]error{}
	err = s.ring.broadcast(ctx, s.group, s.encoder.stream(), helpers.BroadcastConfig{Wait: s.Wait, Progress: s.note})
	if some, ok := errors.AsType[*helpers.BroadcastError](err); ok {
		failed = some.Failed
		err = nil
	}
	if err != nil {
		stop()
	}
	local.Wait()
	if localErr != nil {
		failed[0] = localErr
	}
	return failed, err
}

func (s *sender) note(done, _ int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last = sample{time.Now(), int64(done)}
	if s.first.sent == 0 {
		s.first = s.last
	}
}

// inData converts bytes of the stream to a share of the data.
func (s *sender) inData(bytes int64) float64 {
	return float64(s.encoder.DataSize) * (float64(bytes) / float64(s.encoder.size()))
}

func (s *sender) progress(ranks *roster) Progress {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Progress{Sent: int64(s.inData(s.last.sent)), Total: s.encoder.DataSize, Absent: ranks.absent()}
}

// rate leaves out the wait for the first rank, unless the stream went in a few steps.
func (s *sender) rate(start time.Time) float64 {
	if s.last.sent < s.encoder.size() {
		return 0
	}
	from := s.first
	if from.sent > s.last.sent/4 {
		from = sample{at: start}
	}
	return s.inData(s.last.sent-from.sent) / s.last.at.Sub(from.at).Seconds()
}

// every calls f until stop, which waits for it.
func every(interval time.Duration, f func()) (stop func()) {
	done := make(chan struct{})
	var calls sync.WaitGroup
	calls.Go(func() {
		for ticks := time.Tick(interval); ; {
			select {
			case <-ticks:
				f()
			case <-done:
				return
			}
		}
	})
	return func() {
		close(done)
		calls.Wait()
	}
}
