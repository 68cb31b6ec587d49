// Package etcdstore keeps a job's rendezvous in etcd, as a [helpers.Store]. It is a
// module of its own, so that only its importers depend on gRPC.
//
// Every key lies under efa/JOB/ and is tied to a lease of the process that put it, so a
// job leaves nothing behind, however it ends.
package etcdstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net/url"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/efa-go/verbs/helpers"
)

// Config describes a Store.
type Config struct {
	// Job is the id that all ranks of one job share, and no other job that runs at the
	// same time. It has 1 to 256 bytes, and spaces around it do not count.
	Job string
	// TTL is how long the keys of a killed process outlive it, and so the longest that
	// they hold up a restart. It is from 3 seconds to an hour, 10 seconds by default, and
	// is rounded up to whole seconds.
	TTL time.Duration
}

const (
	maxJobLength = 256
	defaultTTL   = 10 * time.Second
	// Under minTTL a renewal might not show in the whole seconds that etcd reports.
	minTTL = 3 * time.Second
	maxTTL = time.Hour

	leasePollInterval = 100 * time.Millisecond
)

var (
	errClosed = fmt.Errorf("etcdstore: the Store or its client is closed, or its lease ran out while etcd was out of reach; open another: %w",
		fs.ErrClosed)
	errNil = errors.New("etcdstore: the context, the client or the function is nil")
)

// Store is one process's handle on a job's keys. Its methods are safe for concurrent use.
type Store struct {
	client  *clientv3.Client
	prefix  string
	session *concurrency.Session
	revoke  sync.Once
}

var _ helpers.Store = (*Store)(nil)

// Open takes a lease, and renews it until Close. ctx bounds only the call. The client
// stays the caller's, to be closed after the Store.
func Open(ctx context.Context, client *clientv3.Client, cfg Config) (*Store, error) {
	job, ttl := strings.TrimSpace(cfg.Job), cmp.Or(cfg.TTL, defaultTTL)
	switch {
	case ctx == nil || client == nil:
		return nil, errNil
	case job == "" || len(job) > maxJobLength:
		return nil, fmt.Errorf("etcdstore: the job id has %d bytes; give all ranks the same one, of 1 to %d", len(job), maxJobLength)
	case ttl < minTTL || ttl > maxTTL:
		return nil, fmt.Errorf("etcdstore: the TTL is %v; use %v to %v", ttl, minTTL, maxTTL)
	}
	seconds := int(math.Ceil(ttl.Seconds()))
	lease, err := client.Grant(ctx, int64(seconds))
	if err != nil {
		return nil, fmt.Errorf("etcdstore: get a lease; check that etcd runs at %q and lets this client in: %w", client.Endpoints(), err)
	}
	session, err := concurrency.NewSession(client, concurrency.WithLease(lease.ID), concurrency.WithTTL(seconds))
	if err != nil {
		return nil, fmt.Errorf("etcdstore: renew the lease: %w", err)
	}
	return &Store{client: client, prefix: "efa/" + url.PathEscape(job) + "/", session: session}, nil
}

// Put sets a key of the job. If another process holds it, Put waits to learn whether
// that one lives: it gives an error that matches fs.ErrExist when the other lease is
// renewed, which takes about a third of its TTL, and takes the key when it runs out.
func (s *Store) Put(ctx context.Context, key string, value []byte) error {
	return s.whileLeased(ctx, fmt.Sprintf("put %.80q", key), func(ctx context.Context) error {
		for {
			holder, err := s.tryPut(ctx, s.prefix+key, string(value))
			if err != nil || holder == s.session.Lease() {
				return err
			}
			if err := s.awaitExpiry(ctx, holder); err != nil {
				return fmt.Errorf("another process holds it: %w", err)
			}
		}
	})
}

// tryPut sets key unless another lease has it, and returns the lease that has it now.
func (s *Store) tryPut(ctx context.Context, key, value string) (clientv3.LeaseID, error) {
	mine := s.session.Lease()
	heldBy := func(lease clientv3.LeaseID) []clientv3.Cmp {
		return []clientv3.Cmp{clientv3.Compare(clientv3.LeaseValue(key), "=", lease)}
	}
	put := []clientv3.Op{clientv3.OpPut(key, value, clientv3.WithLease(mine))}
	resp, err := s.client.Txn(ctx).Then(
		clientv3.OpTxn(heldBy(clientv3.NoLease), put, []clientv3.Op{clientv3.OpTxn(heldBy(mine), put, nil)}),
		clientv3.OpGet(key),
	).Commit()
	if err != nil {
		return clientv3.NoLease, err
	}
	return clientv3.LeaseID(resp.Responses[1].GetResponseRange().Kvs[0].Lease), nil
}

// awaitExpiry returns nil once a lease has run out, and fs.ErrExist if it is renewed.
func (s *Store) awaitExpiry(ctx context.Context, lease clientv3.LeaseID) error {
	for lowest := int64(math.MaxInt64); lowest >= 0; {
		left, err := s.client.TimeToLive(ctx, lease)
		if err != nil {
			return err
		}
		if left.TTL > lowest {
			return errRenewed{}
		}
		lowest = left.TTL
		select {
		case <-time.After(leasePollInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// errRenewed is fs.ErrExist in words that suit a key.
type errRenewed struct{}

func (errRenewed) Error() string { return "its lease is being renewed" }
func (errRenewed) Unwrap() error { return fs.ErrExist }

// Watch calls visit for each key of the job, and then for each later Put in order,
// until visit returns false, ctx ends or the Store is closed.
//
// If etcd compacts history that Watch has not yet had, as after a lost connection, it
// goes on from the oldest state that etcd still has. It then misses only the values that
// had been replaced or deleted by then.
func (s *Store) Watch(ctx context.Context, visit func(key string, value []byte) (more bool)) error {
	if visit == nil {
		return errNil
	}
	return s.whileLeased(ctx, "watch", func(ctx context.Context) error {
		w := watcher{Store: s, visit: visit}
		err := w.list(ctx, latest)
		for !w.done && (err == nil || errors.Is(err, rpctypes.ErrCompacted)) {
			err = w.stream(ctx)
		}
		return err
	})
}

// latest is how etcd names its newest revision.
const latest = 0

// watcher is one call of Watch.
type watcher struct {
	*Store
	visit func(key string, value []byte) (more bool)
	next  int64 // the first revision that has not been visited
	done  bool
}

func (w *watcher) see(kv *mvccpb.KeyValue) {
	w.done = w.done || !w.visit(string(kv.Key[len(w.prefix):]), kv.Value)
	w.next = kv.ModRevision + 1
}

// list visits the keys, as they stood at a revision, that have been put since the last visit.
func (w *watcher) list(ctx context.Context, revision int64) error {
	keys, err := w.client.Get(ctx, w.prefix, clientv3.WithPrefix(), clientv3.WithRev(revision),
		clientv3.WithMinModRev(w.next), clientv3.WithSort(clientv3.SortByModRevision, clientv3.SortAscend))
	if err != nil {
		return err
	}
	for _, kv := range keys.Kvs {
		w.see(kv)
	}
	w.next = cmp.Or(revision, keys.Header.Revision) + 1
	return nil
}

// stream visits each later Put, until the end or a gap in the history, which it lists.
func (w *watcher) stream(ctx context.Context) error {
	for batch := range w.client.Watch(ctx, w.prefix, clientv3.WithPrefix(), clientv3.WithRev(w.next), clientv3.WithFilterDelete()) {
		if batch.CompactRevision != 0 {
			return w.list(ctx, batch.CompactRevision)
		}
		for _, event := range batch.Events {
			w.see(event.Kv)
		}
		if err := batch.Err(); err != nil || w.done {
			return err
		}
	}
	return cmp.Or(ctx.Err(), errClosed)
}

// whileLeased runs f under a context that also ends with the lease.
func (s *Store) whileLeased(ctx context.Context, op string, f func(context.Context) error) error {
	switch {
	case s == nil || s.session == nil || s.session.Ctx().Err() != nil:
		return errClosed
	case ctx == nil:
		return errNil
	}
	leased, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.session.Ctx(), cancel)()
	switch err := f(leased); {
	case err == nil:
		return nil
	case s.session.Ctx().Err() != nil:
		return errClosed
	default:
		return fmt.Errorf("etcdstore: %s: %w", op, err)
	}
}

// Close gives up the lease, which deletes this process's keys, and ends its calls with
// an error that matches fs.ErrClosed. It waits for etcd for the TTL at most. A process
// may close once its own AllGather or Join has returned: the others need its keys no more.
func (s *Store) Close() (err error) {
	if s == nil || s.session == nil {
		return nil
	}
	s.revoke.Do(func() {
		if s.session.Ctx().Err() == nil { // else the lease is lost already
			err = s.session.Close()
		}
	})
	if err != nil {
		return fmt.Errorf("etcdstore: give up the lease, which will run out by itself: %w", err)
	}
	return nil
}
