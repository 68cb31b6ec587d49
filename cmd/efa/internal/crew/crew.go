// Package crew lets rank 0 give orders to the other ranks of a group, and to itself.
//
// A rank says hello. It then answers rank 0's orders, one at a time, until rank 0 sends the last
// message or the rank quits. Each message is JSON under a key of the group's store. The keys are
// reused, which is safe on helpers.OpenGroup's store, whose watchers get every value.
package crew

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/efa-go/verbs/helpers"
)

// The ends of the keys. The first three are under "from/RANK/", and the others under "to/RANK/".
const (
	helloKey  = "hello"
	answerKey = "answer"
	quitKey   = "quit"
	orderKey  = "order"
	lastKey   = "last"
)

func from(rank int) string { return fmt.Sprintf("from/%d/", rank) }
func to(rank int) string   { return fmt.Sprintf("to/%d/", rank) }

// ErrNonsense is a message that the other side of this version would not send.
var ErrNonsense = errors.New("sent what this version of efa does not")

// Open joins the group of a subcommand that carries no user's data, and so needs no secret: without
// $EFA_JOB_KEY, the key is one that everybody has.
func Open(ctx context.Context, subcommand string, cfg helpers.GroupConfig) (helpers.Group, error) {
	if os.Getenv("EFA_JOB_KEY") == "" {
		cfg.Key = []byte("efa")
	}
	cfg.Job = subcommand + " " + cfg.Job
	cfg.Timeout = max(cfg.Timeout, time.Second) // a busy host may well pause for less
	return helpers.OpenGroup(ctx, cfg)
}

func put(ctx context.Context, g helpers.Group, key string, message any) error {
	data, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return g.Store.Put(ctx, key, data)
}

// Follow says hello, and answers each order with what do returns. It returns rank 0's last message,
// which also ends the context of an order that is being carried out. If do fails or ctx ends, it tells
// rank 0 why.
func Follow[Order, Last any](ctx context.Context, g helpers.Group, hello any, do func(context.Context, Order) (answer any, err error)) (last Last, err error) {
	following, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	orders := make(chan []byte, 1)
	go func() { stop(listen(following, g, hello, orders)) }()

	for following.Err() == nil {
		select {
		case data := <-orders:
			if err := obey(following, g, data, do); err != nil {
				stop(err)
			}
		case <-following.Done():
		}
	}
	err = context.Cause(following)
	if message, ok := errors.AsType[lastMessage](err); ok {
		if json.Unmarshal(message, &last) != nil {
			return last, ErrNonsense
		}
		return last, nil
	}
	reason := Interrupted
	if ctx.Err() == nil {
		reason = QuitError(err.Error())
	}
	_ = put(context.WithoutCancel(ctx), g, from(g.Rank)+quitKey, reason) // else rank 0 still sees the rank leave
	return last, err
}

// lastMessage ends Follow's context.
type lastMessage []byte

func (lastMessage) Error() string { return "rank 0 has ended the run" }

// listen says hello only once it watches, and skips what was sent to an earlier process of this rank.
func listen(ctx context.Context, g helpers.Group, hello any, orders chan<- []byte) (end error) {
	listed := false
	err := g.Store.Watch(ctx, to(g.Rank), func(e helpers.Event) bool {
		switch {
		case e.Kind == helpers.Listed:
			listed = true
			end = put(ctx, g, from(g.Rank)+helloKey, hello)
		case !listed || e.Kind != helpers.KeySet:
		case e.Key == to(g.Rank)+lastKey:
			end = lastMessage(e.Value)
		default:
			select {
			case orders <- e.Value:
			default:
				end = ErrNonsense
			}
		}
		return end == nil
	})
	return cmp.Or(end, err)
}

func obey[Order any](ctx context.Context, g helpers.Group, data []byte, do func(context.Context, Order) (any, error)) error {
	var order Order
	if json.Unmarshal(data, &order) != nil {
		return ErrNonsense
	}
	answer, err := do(ctx, order)
	if err != nil {
		return err
	}
	// If rank 0 has gone, the watch says so, after any last message.
	if err := put(ctx, g, from(g.Rank)+answerKey, answer); !errors.Is(err, helpers.ErrRankLeft) {
		return err
	}
	return nil
}

// Printable cuts another rank's text to about limit bytes, and writes as an escape
// whatever a terminal would act on.
func Printable(text string, limit int) string {
	var b strings.Builder
	for _, r := range text {
		switch {
		case b.Len() >= limit:
			return b.String() + "..."
		case strconv.IsPrint(r):
			b.WriteRune(r)
		default:
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
