package bcast

import (
	"context"
	"encoding/json"
	"strconv"
	"strings"
	"sync"

	"github.com/efa-go/verbs/helpers"
)

// roster is rank 0's view of the ranks' greetings.
type roster struct {
	group helpers.Group
	// ended is closed when the watch has.
	ended chan struct{}
	// allFailed is closed when no other rank will call Broadcast.
	allFailed chan struct{}

	mu        sync.Mutex
	greetings map[int]greeting
	failures  int
}

// openRoster returns once it will miss no greeting. It watches until close, or the end of ctx.
func openRoster(ctx context.Context, g helpers.Group) (*roster, error) {
	r := &roster{group: g, ended: make(chan struct{}), allFailed: make(chan struct{}), greetings: map[int]greeting{}}
	if g.Size == 1 {
		close(r.allFailed)
	}
	listed := make(chan struct{})
	var err error
	go func() {
		defer close(r.ended)
		err = g.Store.Watch(ctx, greetingPrefix, func(e helpers.Event) bool {
			if e.Kind == helpers.Listed {
				close(listed)
			}
			return e.Kind != helpers.KeySet || r.note(e)
		})
	}()
	select {
	case <-listed:
		return r, nil
	case <-r.ended:
		return nil, err
	}
}

// note returns false for rank 0's own greeting, which is the last.
func (r *roster) note(e helpers.Event) (more bool) {
	var hello greeting
	rank, err := strconv.Atoi(strings.TrimPrefix(e.Key, greetingPrefix))
	if err != nil || rank < 0 || rank >= r.group.Size || json.Unmarshal(e.Value, &hello) != nil {
		return true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if hello.Failure != "" && r.greetings[rank].Failure == "" {
		r.failures++
		if r.failures == r.group.Size-1 {
			close(r.allFailed)
		}
	}
	r.greetings[rank] = hello
	return rank != 0
}

// absent lists the ranks that have not greeted.
func (r *roster) absent() (ranks []int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for rank := 1; rank < r.group.Size; rank++ {
		if _, ok := r.greetings[rank]; !ok {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// close returns all the greetings that were put before it.
func (r *roster) close(ctx context.Context, host string) (map[int]greeting, error) {
	if err := greet(ctx, r.group, greeting{Host: host}); err != nil {
		return nil, err
	}
	<-r.ended
	return r.greetings, nil
}
