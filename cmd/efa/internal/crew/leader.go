package crew

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"

	"github.com/efa-go/verbs/helpers"
)

// QuitError is the reason that a rank gave for leaving. It is that rank's text, as it came.
type QuitError string

// Interrupted is the reason of a rank whose context has ended.
const Interrupted QuitError = "interrupted"

func (e QuitError) Error() string { return fmt.Sprintf("stopped: %.400q", string(e)) }

// Leader is rank 0's side. It may ask several ranks at once.
type Leader struct {
	group helpers.Group
	// tooLate is the last message for a rank that comes after Start.
	tooLate any
	// arrived has a token if a rank has come.
	arrived chan struct{}

	mu      sync.Mutex
	seats   map[int]*seat
	started bool
}

// seat is a rank that has said hello.
type seat struct {
	hello   []byte
	answers chan []byte
	// gone is done once the rank has quit or left, and its cause says which.
	gone  context.Context
	leave context.CancelCauseFunc
}

// Lead admits ranks until Start. Until then a rank that restarts takes its own place. The Leader
// ends with g.
func Lead(g helpers.Group, tooLate any) *Leader {
	l := &Leader{group: g, tooLate: tooLate, arrived: make(chan struct{}, 1), seats: map[int]*seat{}}
	go func() { _ = g.Store.Watch(context.Background(), "from/", l.see) }()
	return l
}

func (l *Leader) see(e helpers.Event) bool {
	var rank int
	var name string
	if _, err := fmt.Sscanf(e.Key, "from/%d/%s", &rank, &name); err != nil || !strings.HasPrefix(e.Key, from(rank)) || rank < 0 || rank >= l.group.Size {
		return true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch s := l.seats[rank]; {
	case e.Kind == helpers.KeySet && name == helloKey:
		l.admit(rank, e.Value)
	case s == nil:
	case e.Kind == helpers.KeyGone:
		s.leave(cmp.Or(e.Cause, ErrNonsense))
	case name == quitKey:
		var reason QuitError
		_ = json.Unmarshal(e.Value, &reason) // then there is none
		s.leave(reason)
	default:
		select {
		case s.answers <- e.Value:
		default:
			s.leave(ErrNonsense)
		}
	}
	return true
}

func (l *Leader) admit(rank int, hello []byte) {
	if l.started {
		l.Dismiss(rank, l.tooLate)
		return
	}
	s := &seat{hello: hello, answers: make(chan []byte, 1)}
	s.gone, s.leave = context.WithCancelCause(context.Background())
	l.seats[rank] = s
	select {
	case l.arrived <- struct{}{}:
	default:
	}
}

// Await returns nil once rank has said hello. Only one may wait at a time.
func (l *Leader) Await(ctx context.Context, rank int) error {
	for !l.Came(rank) {
		select {
		case <-l.arrived:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// Start admits no more ranks.
func (l *Leader) Start() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.started = true
}

func (l *Leader) seat(rank int) *seat {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.seats[rank]
}

// Came reports whether rank has said hello. Hello, Ask and Gone need that.
func (l *Leader) Came(rank int) bool { return l.seat(rank) != nil }

// Hello decodes what rank said first.
func (l *Leader) Hello(rank int, into any) error { return decode(l.seat(rank).hello, into) }

// Gone is done once rank has quit or left. Its cause is a QuitError, ErrNonsense, or matches
// helpers.ErrRankLeft.
func (l *Leader) Gone(rank int) context.Context { return l.seat(rank).gone }

// Ask gives rank an order, and decodes its answer. The error is the cause of ctx or of Gone, or ErrNonsense.
func (l *Leader) Ask(ctx context.Context, rank int, order, answer any) error {
	s := l.seat(rank)
	if err := context.Cause(s.gone); err != nil {
		return err
	}
	if err := put(ctx, l.group, to(rank)+orderKey, order); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	select {
	case data := <-s.answers:
		return decode(data, answer)
	case <-s.gone.Done():
		return context.Cause(s.gone)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Dismiss sends rank its last message, which closing the group does not cut off.
func (l *Leader) Dismiss(rank int, last any) {
	_ = put(context.Background(), l.group, to(rank)+lastKey, last) // rank 0's own Put neither blocks nor fails
}

func decode(data []byte, into any) error {
	if json.Unmarshal(data, into) != nil {
		return ErrNonsense
	}
	return nil
}
