package helpers

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/efa-go/verbs/internal/broadcast"
)

// A broadcast's keys hold state and not messages, and every call uses the same ones. Each
// value is JSON, and has the number of its call.
//
//	broadcast/status/RANK/         a statusRecord. The root watches all, and all watch the root's.
//	broadcast/to/RANK/SENDER/KIND  a letter, which only that rank watches
const (
	statusPrefix = "broadcast/status/"
	letterPrefix = "broadcast/to/"
)

func statusKey(rank int) string { return statusPrefix + strconv.Itoa(rank) + "/" }
func lettersOf(rank int) string { return letterPrefix + strconv.Itoa(rank) + "/" }

// rankAfter reads the rank that follows prefix in key.
func (g Group) rankAfter(prefix, key string) (rank int, ok bool) {
	rank, _, ok = splitRankKey(key, prefix)
	return rank, ok && rank < g.Size
}

type statusRecord struct {
	Call   uint64
	Root   int
	Layout broadcastLayout
	broadcast.Status
}

// letter has one of its pointers set.
type letter struct {
	Call   uint64
	Order  *broadcast.Order `json:",omitempty"`
	Offer  *edgeOffer       `json:",omitempty"`
	Answer *edgeAnswer      `json:",omitempty"`
}

// reasonText is an error as other ranks get it.
func reasonText(err error) string { return peerText(err.Error()) }

func (c *broadcastCall) record(s broadcast.Status) statusRecord {
	return statusRecord{Call: c.number, Root: c.root, Layout: c.memory.layout, Status: s}
}

func (c *broadcastCall) Report(s broadcast.Status) {
	c.outbox.put(statusKey(c.group.Rank), c.record(s))
}

func (c *broadcastCall) Order(rank int, o broadcast.Order) { c.send(rank, "order", letter{Order: &o}) }

func (c *broadcastCall) send(rank int, kind string, l letter) {
	l.Call = c.number
	c.outbox.put(lettersOf(rank)+strconv.Itoa(c.group.Rank)+"/"+kind, l)
}

// watch gives the state machine the events under a prefix, and failed the error that ends them.
func (c *broadcastCall) watch(prefix string, input func(Event), failed func(error)) {
	c.tasks.Go(func() {
		failed(c.group.Store.Watch(c.ctx, prefix, func(e Event) bool {
			c.do(func() { input(e) })
			return true
		}))
	})
}

// storeLost takes the error of the watch of statuses. Losing the store counts as losing the root.
func (c *broadcastCall) storeLost(err error) {
	c.do(func() { c.dismiss(fmt.Errorf("the group's store failed: %w", err)) })
}

// storeFailed takes the error of any other use of the store. If the store's host has left,
// the watch of statuses fails too, once it has delivered the root's last word.
func (c *broadcastCall) storeFailed(err error) {
	if !errors.Is(err, ErrRankLeft) {
		c.storeLost(err)
	}
}

// dismiss ends the call, but lets a receiver that has all the pieces finish its copy.
func (c *broadcastCall) dismiss(reason error) {
	if c.plan != nil || !c.relay.Full() {
		c.stop(reason)
		return
	}
	c.dismissed = true
	c.relay.Ordered(broadcast.Order{})
}

func (c *broadcastCall) watchLetters() {
	prefix := lettersOf(c.group.Rank)
	c.watch(prefix, func(e Event) {
		var l letter
		sender, ok := c.group.rankAfter(prefix, e.Key)
		if e.Kind != KeySet || !ok || json.Unmarshal(e.Value, &l) != nil || l.Call != c.number {
			return
		}
		switch {
		case l.Order != nil && sender == c.root && !c.dismissed:
			c.obey(*l.Order)
		case l.Offer != nil:
			c.offers[l.Offer.Edge] = l.Offer
			c.relay.Offered(l.Offer.Edge, l.Offer.From)
		case l.Answer != nil:
			c.up.answered(l.Answer)
		}
	}, c.storeFailed)
}

func (c *broadcastCall) obey(o broadcast.Order) {
	if o.Dismissed {
		c.dismiss(errors.New("the root gave up on this rank: " + o.Failure))
		return
	}
	c.relay.Ordered(o)
}

// watchReceivers tells the root of the other ranks.
func (c *broadcastCall) watchReceivers() {
	c.watch(statusPrefix, func(e Event) {
		if rank, ok := c.group.rankAfter(statusPrefix, e.Key); ok {
			c.hear(rank, e)
		}
	}, c.storeLost)

	// A rank with a status departs by that key, so that its last status comes first.
	lose := func(rank int, e Event) {
		if !c.plan.Came(rank) {
			c.plan.Lost(rank, departure(rank, e))
		}
	}
	state := &c.transport.state.broadcasts
	unlisted := state.ranksSeen(c.group.Store)
	c.watch(ranksPrefix, func(e Event) {
		rank, ok := presenceRank(e.Key)
		switch {
		case e.Kind == Listed: // etcd says nothing of a rank that left between two calls
			for rank := range unlisted {
				lose(rank, e)
			}
		case !ok || rank >= c.group.Size:
		case e.Kind == KeySet:
			delete(unlisted, rank)
			state.see(c.group.Store, rank)
		default:
			lose(rank, e)
		}
	}, c.storeFailed)
}

func (c *broadcastCall) hear(rank int, e Event) {
	var s statusRecord
	switch {
	case e.Kind == KeyGone:
		c.plan.Lost(rank, departure(rank, e))
	case json.Unmarshal(e.Value, &s) != nil:
		c.plan.Lost(rank, errors.New("its status cannot be read; run one release on all ranks"))
	case s.Call < c.number:
	case s.Call > c.number:
		c.plan.Lost(rank, errors.New("it gave up on this call, and has made a later one"))
	case s.Left && !s.Done:
		c.plan.Heard(rank, s.Status)
	case s.Root != c.root:
		c.plan.Lost(rank, fmt.Errorf("its Root is %d, not %d; give all ranks the same", s.Root, c.root))
	case s.Layout != c.memory.layout:
		c.plan.Lost(rank, s.Layout.mismatch(c.memory.layout))
	default:
		c.plan.Heard(rank, s.Status)
	}
}

// watchRoot tells a receiver when the root comes and goes.
func (c *broadcastCall) watchRoot(wait time.Duration) {
	c.rootDue = c.start.Add(wait)
	c.watch(statusKey(c.root), func(e Event) {
		if err := c.hearRoot(e, wait); err != nil {
			c.dismiss(err)
		}
	}, c.storeLost)
	c.watch(presenceKey(c.root), func(e Event) {
		if e.Kind == KeyGone && !c.rootCame {
			c.dismiss(departure(c.root, e))
		}
	}, c.storeFailed)
}

// hearRoot returns why the call cannot go on, if it cannot.
func (c *broadcastCall) hearRoot(e Event, wait time.Duration) error {
	var s statusRecord
	switch {
	case e.Kind == Listed:
		return nil
	case e.Kind == KeyGone:
		return departure(c.root, e)
	case json.Unmarshal(e.Value, &s) != nil:
		return errors.New("the root's status cannot be read; run one release on all ranks")
	case s.Call < c.number && s.Root == c.root && !s.Left: // it is busy with the stragglers of that call
		c.rootDue = time.Time{}
		return nil
	case s.Call < c.number:
		c.rootDue = time.Now().Add(wait)
		return nil
	}
	c.rootCame = true
	c.rootDue = time.Time{}
	switch {
	case s.Call == c.number && s.Failure != "":
		return errors.New("the root failed: " + s.Failure)
	case s.Call == c.number && s.Root != c.root:
		return fmt.Errorf("this rank's Root is %d, and that rank's is %d; give all ranks the same", c.root, s.Root)
	case s.Call == c.number && s.Layout != c.memory.layout:
		return c.memory.layout.mismatch(s.Layout)
	case s.Call > c.number || s.Left:
		return errors.New("the root has ended the call without this rank; if this one came late, raise the root's Wait")
	}
	return nil
}

func (c *broadcastCall) checkRootDue(now time.Time, wait time.Duration) {
	if !c.rootDue.IsZero() && now.After(c.rootDue) {
		c.stop(fmt.Errorf("the root, rank %d, did not come within %v", c.root, wait))
	}
}
