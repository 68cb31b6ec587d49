package etcdstore

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/efa-go/verbs/helpers"
)

// maxPings is how many pings a listing has in flight.
const maxPings = 64

// Watch is as [helpers.Store] describes. If it finds keys of a process that does not answer, it
// first waits for that one's lease to run out. If etcd compacts history that Watch has not yet
// had, as after a lost connection, it reports how the keys differ from what it has shown.
func (s *Store) Watch(ctx context.Context, prefix string, visit func(helpers.Event) (more bool)) error {
	if visit == nil {
		return errNil
	}
	return s.whileLeased(ctx, "watch", func(ctx context.Context) error {
		w := watcher{Store: s, watched: s.prefix + prefix, visit: visit, shown: map[string]version{}}
		if err := w.catchUp(ctx); err != nil {
			return err
		}
		w.report(helpers.Event{Kind: helpers.Listed})
		for !w.done {
			err := w.stream(ctx)
			if errors.Is(err, rpctypes.ErrCompacted) {
				err = w.catchUp(ctx)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// version has the revisions at which a key was created and last set.
type version struct{ created, modified int64 }

// watcher is one call of Watch.
type watcher struct {
	*Store
	watched string
	visit   func(helpers.Event) (more bool)
	// shown has the keys that were reported as set, and not since as gone.
	shown map[string]version
	next  int64 // the first revision that has not been visited
	done  bool
}

func (w *watcher) report(e helpers.Event) {
	if !w.done {
		w.done = !w.visit(e)
	}
}

func (w *watcher) set(kv *mvccpb.KeyValue) {
	key := string(kv.Key[len(w.prefix):])
	if !strings.HasPrefix(key, pingPrefix) && w.shown[key].modified != kv.ModRevision {
		w.markKnown(clientv3.LeaseID(kv.Lease))
		w.shown[key] = version{kv.CreateRevision, kv.ModRevision}
		w.report(helpers.Event{Kind: helpers.KeySet, Key: key, Value: kv.Value})
	}
}

func (w *watcher) gone(key string) {
	if _, ok := w.shown[key]; ok {
		delete(w.shown, key)
		w.report(helpers.Event{Kind: helpers.KeyGone, Key: key})
	}
}

// catchUp reports how the keys now differ from those that have been shown.
func (w *watcher) catchUp(ctx context.Context) error {
	listing, err := w.listLive(ctx)
	if err != nil {
		return err
	}
	created := map[string]int64{}
	for _, kv := range listing.Kvs {
		created[string(kv.Key[len(w.prefix):])] = kv.CreateRevision
	}
	for _, key := range slices.Sorted(maps.Keys(w.shown)) {
		if created[key] != w.shown[key].created {
			w.gone(key)
		}
	}
	for _, kv := range listing.Kvs {
		w.set(kv)
	}
	w.next = listing.Header.Revision + 1
	return nil
}

// listLive returns the keys, oldest change first, once all their owners are known to have been alive.
func (w *watcher) listLive(ctx context.Context) (*clientv3.GetResponse, error) {
	for {
		listing, err := w.client.Get(ctx, w.watched, clientv3.WithPrefix(), clientv3.WithSort(clientv3.SortByModRevision, clientv3.SortAscend))
		if err != nil {
			return nil, err
		}
		unknown := map[clientv3.LeaseID]bool{}
		for _, kv := range listing.Kvs {
			if lease := clientv3.LeaseID(kv.Lease); !w.isKnown(lease) {
				unknown[lease] = true
			}
		}
		if len(unknown) == 0 {
			return listing, nil
		}
		pings, ctx := errgroup.WithContext(ctx)
		pings.SetLimit(maxPings)
		for lease := range unknown {
			pings.Go(func() error { return w.ping(ctx, lease) })
		}
		if err := pings.Wait(); err != nil {
			return nil, err
		}
	}
}

// stream reports each later change, until the end or a gap in the history.
func (w *watcher) stream(ctx context.Context) error {
	for batch := range w.client.Watch(ctx, w.watched, clientv3.WithPrefix(), clientv3.WithRev(w.next)) {
		for _, event := range batch.Events {
			if event.Type == mvccpb.PUT {
				w.set(event.Kv)
			} else {
				w.gone(string(event.Kv.Key[len(w.prefix):]))
			}
		}
		if w.done {
			return nil
		}
		if err := batch.Err(); err != nil {
			return err
		}
	}
	return streamEnded(ctx)
}

// streamEnded says why etcd's client has closed a watch's channel.
func streamEnded(ctx context.Context) error { return cmp.Or(ctx.Err(), errClosed) }
