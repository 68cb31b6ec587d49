package helpers

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/efa-go/verbs/efa"
)

// batchSize is the most requests of one post, and completions of one poll.
const batchSize = 32

// queues is a prepared QP with a CQ to itself.
type queues struct {
	cq *efa.CQ
	qp *efa.QP
}

// open makes the two for cfg, in which zero depths are package efa's 128. After a
// failure Close frees what was made.
func (q *queues) open(pd *efa.PD, cfg efa.QPConfig) (err error) {
	const defaultDepth = 128
	// A granted depth is below twice the one asked for, or is a small minimum.
	if q.cq, err = pd.Context().CreateCQ(efa.CQConfig{Entries: 2 * max(cfg.MaxSendWR, defaultDepth)}); err != nil {
		return err
	}
	cfg.SendCQ, cfg.RecvCQ = q.cq, q.cq
	if q.qp, err = pd.CreateQP(cfg); err != nil {
		return err
	}
	// A qkey of its own keeps out the peers of an earlier QP with this number.
	return q.qp.Prepare(efa.PrepareConfig{QKey: uint32(rand.Int32())})
}

func (q *queues) Close() error {
	if err := q.qp.Close(); err != nil {
		return err
	}
	return q.cq.Close()
}

// lane is the QP through which one job at a time drives one path.
type lane struct {
	queues
	depth    int
	inFlight map[chunk]struct{}
	chunks   [batchSize]chunk
	wrs      [batchSize]efa.SendWR
	wcs      [batchSize]efa.WC
}

func newLane(pd *efa.PD, depth int) (*lane, error) {
	ln := &lane{inFlight: map[chunk]struct{}{}}
	if err := ln.open(pd, efa.QPConfig{MaxSendWR: depth, MaxRecvWR: 1, MaxInlineData: noticeSize}); err != nil {
		return nil, errors.Join(err, ln.Close())
	}
	ln.depth = min(ln.qp.Cap().MaxSendWR, ln.cq.Config().Entries)
	return ln, nil
}

// drive moves chunks of j over p until none is left for it, or another job wants the
// lane. After an error, inFlight holds the chunks that did not complete.
func (ln *lane) drive(ctx context.Context, j *job, p *path) error {
	err := ln.fill(j, p)
	for heard := time.Now(); err == nil && len(ln.inFlight) > 0; {
		if time.Since(heard) >= j.timeout {
			return fmt.Errorf("nothing completed for %v; check the link and the peer, or raise TransportConfig.Timeout: %w",
				j.timeout, os.ErrDeadlineExceeded)
		}
		heard, err = ln.driveUntil(ctx, heard, j, p)
	}
	return err
}

// driveUntil is drive for one time-out from heard, which spares each wait a timer. It
// returns when it last heard from the device.
func (ln *lane) driveUntil(ctx context.Context, heard time.Time, j *job, p *path) (time.Time, error) {
	lap, cancel := context.WithDeadline(ctx, heard.Add(j.timeout))
	defer cancel()
	for over := false; !over && len(ln.inFlight) > 0; {
		n, err := ln.cq.Wait(lap, ln.wcs[:])
		if over = lap.Err() != nil; over && n == 0 {
			n, err = ln.cq.Poll(ln.wcs[:]) // it may be this process that stood still
		}
		if n > 0 {
			heard, err = time.Now(), ln.reap(ln.wcs[:n], j, p)
		}
		if err == nil && len(ln.inFlight) > 0 {
			err = ctx.Err()
		}
		if err == nil && ctx.Err() == nil && p.port.waiting.Load() == 0 {
			err = ln.fill(j, p)
		}
		if err != nil {
			return heard, err
		}
	}
	return heard, nil
}

// fill posts chunks until the queue, the limit on bytes or this path's share is full.
func (ln *lane) fill(j *job, p *path) error {
	for {
		room := min(min(ln.depth, j.window)-len(ln.inFlight), batchSize)
		chunks := j.schedule.take(ln.chunks[:room], len(ln.inFlight))
		if len(chunks) == 0 {
			return nil
		}
		for _, c := range chunks {
			ln.inFlight[c] = struct{}{}
		}
		for i, c := range chunks {
			var err error
			if ln.wrs[i], err = j.request(p, j.schedule.span(c)); err != nil {
				return err
			}
			ln.wrs[i].ID = uint64(c)
		}
		if err := ln.qp.PostSend(ln.wrs[:len(chunks)]...); err != nil || len(chunks) < batchSize {
			return err
		}
	}
}

// reap counts the successes among wcs, and returns the first failure.
func (ln *lane) reap(wcs []efa.WC, j *job, p *path) (failure error) {
	var chunks, bytes int
	for i := range wcs {
		if err := wcs[i].Err(); err == nil {
			c := chunk(wcs[i].ID)
			delete(ln.inFlight, c)
			chunks, bytes = chunks+1, bytes+j.schedule.span(c).Len
		} else if failure == nil {
			failure = err
		}
	}
	if j.op != efa.OpSend {
		p.bytes.Add(int64(bytes))
	}
	j.arrived(chunks, bytes)
	return failure
}
