package helpers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// stateName ends the key of a rank's callState.
const stateName = "gather"

type callPhase string

const (
	phaseEntered callPhase = "entered"
	phaseDone    callPhase = "done"
	phaseFailed  callPhase = "failed"
)

// callState says how far a rank has come in its collective calls.
type callState struct {
	Version int       `json:"version"`
	Size    int       `json:"size"`
	Call    uint64    `json:"call"`
	Phase   callPhase `json:"phase"`
	// Error says why the call failed. Left and Silent say that it matches ErrRankLeft and ErrRankSilent.
	Error  string `json:"error,omitzero"`
	Left   bool   `json:"left,omitzero"`
	Silent bool   `json:"silent,omitzero"`
}

func (s *callState) setFailure(err error) {
	s.Error = peerText(err.Error())
	s.Left = errors.Is(err, ErrRankLeft)
	s.Silent = errors.Is(err, ErrRankSilent)
}

func (s *callState) failure(rank int) error {
	text := fmt.Sprintf("rank %d gave up call %d: %s", rank, s.Call, peerText(s.Error))
	if s.Left {
		return leftError{text: text, silent: s.Silent}
	}
	return errors.New(text)
}

func (x *exchange) announce(ctx context.Context, phase callPhase) error {
	x.state.Phase = phase
	data, err := json.Marshal(x.state)
	if err != nil {
		return err
	}
	return x.explainTaken(x.Store.Put(ctx, rankPrefix(x.Rank)+stateName, data))
}

// phaseOf reads another rank's state. The phase is empty if the rank has yet to make this call.
func (x *exchange) phaseOf(rank int, value []byte) (callPhase, error) {
	var theirs callState
	err := json.Unmarshal(value, &theirs)
	ours := x.state
	switch {
	case err != nil || theirs.Version != ours.Version:
		return "", fmt.Errorf("rank %d runs another version of efa; run one version on all hosts", rank)
	case theirs.Size != ours.Size:
		return "", fmt.Errorf("rank %d has a Size of %d, and rank %d of %d; give all ranks the same", rank, theirs.Size, x.Rank, ours.Size)
	case theirs.Phase == phaseFailed:
		return "", theirs.failure(rank)
	case theirs.Call == ours.Call-1 && theirs.Phase == phaseDone:
		return "", nil
	case theirs.Call != ours.Call:
		return "", fmt.Errorf("rank %d is at call %d, and rank %d at call %d, so one was restarted or has given up a call; start the job again",
			rank, theirs.Call, x.Rank, ours.Call)
	}
	return theirs.Phase, nil
}

// callWaiter follows the ranks that a call waits for.
type callWaiter struct {
	*exchange
	goal callPhase
	// pending has the ranks that have not reached goal, and seen those that have a state.
	pending, seen map[int]bool
	failures      map[int]error
	listed        bool
}

func (x *exchange) newWaiter(ranks []int, goal callPhase) *callWaiter {
	w := &callWaiter{exchange: x, goal: goal, pending: map[int]bool{}, seen: map[int]bool{}, failures: map[int]error{}}
	for _, rank := range ranks {
		w.pending[rank] = true
	}
	return w
}

// await returns when each of ranks has reached goal, or with an error when one cannot.
func (x *exchange) await(ctx context.Context, prefix string, ranks []int, goal callPhase) error {
	w := x.newWaiter(ranks, goal)
	err := x.Store.Watch(ctx, prefix, func(e Event) bool {
		w.see(e)
		return !w.listed || len(w.pending) > 0 && len(w.failures) == 0
	})
	switch {
	case len(w.failures) > 0:
		return w.failure()
	case err == nil && len(w.pending) > 0:
		return errors.New("the Store's Watch returned before it was told to")
	}
	return err
}

func (w *callWaiter) see(e Event) {
	if e.Kind == Listed {
		w.listed = true
		// Every rank took part in the first call, so from then on one with no state has left.
		for rank := range w.pending {
			if !w.seen[rank] && (w.state.Call > 1 || w.state.Phase == phaseDone) {
				w.fail(rank, departure(rank, Event{}))
			}
		}
		return
	}
	rank, name, ok := splitRankKey(e.Key, ranksPrefix)
	if !ok || rank == w.Rank || rank >= w.Size || name != stateName && name != presenceName {
		return
	}
	if e.Kind == KeyGone {
		w.fail(rank, departure(rank, e))
		return
	}
	if name != stateName {
		return
	}
	w.seen[rank] = true
	phase, err := w.phaseOf(rank, e.Value)
	if err != nil {
		w.fail(rank, err)
	} else if phase == w.goal {
		delete(w.pending, rank)
	}
}

// fail records that a rank has left, failed or gone on to another call. Once rank 0 is done, that
// only means that the rank needs the result no more.
func (w *callWaiter) fail(rank int, err error) {
	delete(w.pending, rank)
	if w.state.Phase != phaseDone && w.failures[rank] == nil {
		w.failures[rank] = err
	}
}

func (w *callWaiter) failure() error {
	ranks := slices.Sorted(maps.Keys(w.failures))
	err := w.failures[ranks[0]]
	if len(ranks) > 1 {
		err = fmt.Errorf("%w; also out of the call: rank %s", err, formatRanks(ranks[1:]))
	}
	return err
}

// describeMissing names the ranks that have not made this call.
func (x *exchange) describeMissing(ctx context.Context) string {
	came := map[int]bool{x.Rank: true}
	err := x.Store.Watch(ctx, ranksPrefix, func(e Event) bool {
		var theirs callState
		rank, name, ok := splitRankKey(e.Key, ranksPrefix)
		if ok && name == stateName && json.Unmarshal(e.Value, &theirs) == nil && theirs.Call >= x.state.Call {
			came[rank] = true
		}
		return e.Kind != Listed
	})
	if err != nil {
		return fmt.Sprintf("the store did not say which ranks are missing (%s)", err.Error())
	}
	var missing []int
	for rank := range x.Size {
		if !came[rank] {
			missing = append(missing, rank)
		}
	}
	if len(missing) == 0 {
		return "all ranks came, but the call did not finish in time"
	}
	var hint string
	if store, ok := x.Store.(*groupStore); ok {
		hint = store.hint()
	}
	return fmt.Sprintf("missing %d of %d ranks: %s; check that they run, with the same job id and size%s",
		len(missing), x.Size, formatRanks(missing), hint)
}
