//go:build bench

package main

import (
	"fmt"
	"math/rand/v2"
)

// op is what a workload posts. The values are those of enum op in loop.h.
type op int

const (
	opWrite op = iota
	opRead
	opSendRecv
	opInline
	opEmptyPoll
)

func (o op) String() string {
	return [...]string{"RDMA write", "RDMA read", "send and receive", "inline send", "empty poll"}[o]
}

// workload is one row of a table. A round posts perQP requests on each QP, batch at a
// time, and polls as many at a time.
type workload struct {
	op                       op
	batch, qps, depth, perQP int
	// twoCores has a second thread poll the last round's requests during the posts.
	twoCores bool
}

const (
	defaultDepth = 128
	messageSize  = 64
	inlineSize   = 32
	qkey         = 0x1234
	// A contender's buffer has two halves: sources, and then targets.
	bufferSize = 1 << 20
	// Inline bytes come from the buffer's start, since the CPU reads them and would otherwise
	// be timed on cache misses. It is INLINE_SPAN in loop.c.
	inlineSpan = 1024
)

func simple(o op, batch int) workload {
	return workload{op: o, batch: batch, qps: 1, depth: defaultDepth, perQP: defaultDepth}
}

func (w workload) String() string {
	name := fmt.Sprintf("%v, batch %d", w.op, w.batch)
	switch {
	case w.op == opEmptyPoll:
		return w.op.String()
	case w.twoCores:
		return name + ", two cores"
	case w.qps > 1:
		return fmt.Sprintf("%s, %d QPs", name, w.qps)
	case w.depth != defaultDepth:
		return fmt.Sprintf("%s, depth %d", name, w.depth)
	}
	return name
}

// requests is how many send, read and write requests a round gives the card.
func (w workload) requests() int {
	if w.op == opEmptyPoll {
		return 0
	}
	return w.qps * w.perQP
}

// cqEntries is the most completions that can wait in a CQ.
func (w workload) cqEntries() int {
	if w.twoCores {
		return 2 * w.perQP
	}
	return w.qps * w.perQP
}

// offsets says where in the buffer a request's bytes come from and go. It is struct offsets in loop.h.
type offsets struct{ source, target uint32 }

// scattered gives the offsets of each request by its id. Every contender reads it.
var scattered = func() (table [2048]offsets) {
	const slots = bufferSize / 2 / messageSize
	random := rand.New(rand.NewPCG(1, 1))
	sources, targets := random.Perm(slots), random.Perm(slots)
	for i := range table {
		table[i] = offsets{uint32(sources[i] * messageSize), uint32((slots + targets[i]) * messageSize)}
	}
	return table
}()
