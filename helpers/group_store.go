package helpers

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Store is one process's handle on a set of keys that all ranks of a job share, and no other
// job. [OpenGroup] has one at rank 0, and package helpers/etcdstore one on etcd. Keys that
// begin with "rank/", "gather/" or "broadcast/" are this package's.
type Store interface {
	// Put sets a key, which then belongs to this handle until it is deleted or the process
	// leaves. If it belongs to another live process, the error matches fs.ErrExist.
	Put(ctx context.Context, key string, value []byte) error
	// Delete removes a key, if it belongs to this handle.
	Delete(ctx context.Context, key string) error
	// Watch calls visit for each key that begins with prefix, then with [Listed], and then for
	// each later change, in order. It may skip a value that has since been replaced or deleted.
	// It shows no key of a process that was dead before this handle was opened.
	//
	// It returns nil once visit returns false, and an error when ctx ends. The calls come one
	// at a time, and may use the Store.
	Watch(ctx context.Context, prefix string, visit func(Event) (more bool)) error
	// Next returns how often it has been called with name on this handle, from 1. Ranks that
	// make the same calls get the same numbers, which keep the keys of those calls apart.
	Next(name string) uint64
}

// The limits of a Store, in bytes.
const (
	MaxKeySize   = 256
	MaxValueSize = 1 << 20
)

// EventKind says what an Event reports.
type EventKind int

const (
	// KeySet is a key and its value.
	KeySet EventKind = iota
	// KeyGone is a key that was deleted, or whose owner has left.
	KeyGone
	// Listed follows the keys that were there when the Watch began.
	Listed
)

// Event is what [Store.Watch] reports.
type Event struct {
	Kind  EventKind
	Key   string
	Value []byte
	// Cause says how the owner of a key that is gone has left, if the Store knows, and then
	// matches [ErrRankLeft].
	Cause error
}

var (
	// ErrRankLeft matches the error of a call that needs a rank which has closed its Group,
	// died or frozen.
	ErrRankLeft = errors.New("a rank has left the group")
	// ErrRankSilent matches too if the rank froze or was cut off, on OpenGroup's store.
	ErrRankSilent = errors.New("a rank is silent")
)

// leftError is a rank's departure. Its text names the rank.
type leftError struct {
	text   string
	silent bool
	// closed is set if the rank left by Close, and only at the other end of its connection.
	closed bool
}

func (e leftError) Error() string { return e.text }

func (e leftError) Is(target error) bool {
	return target == ErrRankLeft || target == ErrRankSilent && e.silent
}

func leftf(format string, args ...any) leftError {
	return leftError{text: fmt.Sprintf(format, args...)}
}

// departure is the error for e, which reports that a lasting key of rank is gone.
func departure(rank int, e Event) error {
	if e.Cause != nil {
		return e.Cause
	}
	return leftf("rank %d has left the group, died or frozen; see its output", rank)
}

// maxPeerText bounds a message that one rank passes to another.
const maxPeerText = 1000

// peerText cuts another rank's message short, and escapes what a terminal would act on.
func peerText(text string) string {
	quoted := strconv.Quote(text[:min(len(text), maxPeerText)])
	return strings.NewReplacer(`\"`, `"`, `\\`, `\`).Replace(quoted[1 : len(quoted)-1])
}
