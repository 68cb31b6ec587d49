// Package etcdstore keeps a job's keys in etcd, as a [helpers.Store] that outlives any rank.
// It is a module of its own, so that only its importers depend on gRPC.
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
	// they hold up a restart or that it goes unnoticed. It is from 3 seconds to an hour, 10 seconds by default, and
	// is rounded up to whole seconds.
	TTL time.Duration
}

const (
	maxJobLength = 256
	defaultTTL   = 10 * time.Second
	// A lease is renewed after a third of its time, which etcd counts in whole seconds.
	minTTL = 3 * time.Second
	maxTTL = time.Hour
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

	mu     sync.Mutex
	counts map[string]uint64
	// known has the leases that were alive after Open, or have no key left.
	known map[clientv3.LeaseID]bool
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
	s := &Store{
		client:  client,
		prefix:  "efa/" + url.PathEscape(job) + "/",
		session: session,
		counts:  map[string]uint64{},
		known:   map[clientv3.LeaseID]bool{clientv3.NoLease: true, lease.ID: true},
	}
	go s.answerPings()
	return s, nil
}

// Put sets a key of the job. If another process holds it, Put asks whether that one lives. The
// error matches fs.ErrExist if it answers, and otherwise Put takes the key when its lease runs out.
func (s *Store) Put(ctx context.Context, key string, value []byte) error {
	return s.whileLeased(ctx, fmt.Sprintf("put %.80q", key), func(ctx context.Context) error {
		switch {
		case len(key) > helpers.MaxKeySize || len(value) > helpers.MaxValueSize:
			return fmt.Errorf("the key has %d bytes and the value %d, and the limits are %d and %d",
				len(key), len(value), helpers.MaxKeySize, helpers.MaxValueSize)
		case strings.HasPrefix(key, pingPrefix):
			return fmt.Errorf("keys that begin with %q are the Store's own", pingPrefix)
		}
		for pinged := clientv3.NoLease; ; {
			holder, err := s.tryPut(ctx, s.prefix+key, string(value))
			switch {
			case err != nil || holder == s.session.Lease():
				return err
			case holder == pinged:
				return errTaken{}
			}
			if err := s.ping(ctx, holder); err != nil {
				return fmt.Errorf("another process holds it, and does not answer: %w", err)
			}
			pinged = holder
		}
	})
}

// tryPut sets key unless another lease has it, and returns the lease that has it now.
func (s *Store) tryPut(ctx context.Context, key, value string) (clientv3.LeaseID, error) {
	mine := s.session.Lease()
	lease := clientv3.LeaseValue(key)
	resp, err := s.client.Txn(ctx).
		If(clientv3.Compare(lease, "!=", clientv3.NoLease), clientv3.Compare(lease, "!=", mine)).
		Then(clientv3.OpGet(key)).
		Else(clientv3.OpPut(key, value, clientv3.WithLease(mine))).
		Commit()
	if err != nil || !resp.Succeeded {
		return mine, err
	}
	return clientv3.LeaseID(resp.Responses[0].GetResponseRange().Kvs[0].Lease), nil
}

// errTaken is fs.ErrExist in words that suit a key.
type errTaken struct{}

func (errTaken) Error() string { return "another live process holds it" }
func (errTaken) Unwrap() error { return fs.ErrExist }

// Delete removes a key of the job, if this Store put it.
func (s *Store) Delete(ctx context.Context, key string) error {
	return s.whileLeased(ctx, fmt.Sprintf("delete %.80q", key), func(ctx context.Context) error {
		isMine := clientv3.Compare(clientv3.LeaseValue(s.prefix+key), "=", s.session.Lease())
		_, err := s.client.Txn(ctx).If(isMine).Then(clientv3.OpDelete(s.prefix + key)).Commit()
		return err
	})
}

// Next returns how often it has been called with name, from 1.
func (s *Store) Next(name string) uint64 {
	if s == nil || s.session == nil {
		return 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts[name]++
	return s.counts[name]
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
