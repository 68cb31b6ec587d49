package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// The keys of a killed process stay until its lease runs out, and a restarted job must not take
// them for its own. So a Store pings the owner of a key that it finds: it puts a key under the
// owner's lease, and waits for that to be deleted, by the owner or with the lease. Whatever keys
// the lease still has then are a live process's.
const pingPrefix = ".ping/"

func (s *Store) pingKey(lease clientv3.LeaseID) string {
	return fmt.Sprintf("%s%s%x", s.prefix, pingPrefix, lease)
}

// ping returns once the owner of lease has answered, or the lease is gone.
func (s *Store) ping(ctx context.Context, lease clientv3.LeaseID) error {
	for {
		put, err := s.client.Put(ctx, s.pingKey(lease), "", clientv3.WithLease(lease))
		if err == nil {
			err = s.awaitChange(ctx, s.pingKey(lease), put.Header.Revision, clientv3.WithFilterPut())
		}
		switch {
		case err == nil || errors.Is(err, rpctypes.ErrLeaseNotFound):
			s.markKnown(lease)
			return nil
		case !errors.Is(err, rpctypes.ErrCompacted):
			return err
		}
	}
}

// answerPings runs for as long as the lease.
func (s *Store) answerPings() {
	ctx, key := s.session.Ctx(), s.pingKey(s.session.Lease())
	for ctx.Err() == nil {
		deleted, err := s.client.Delete(ctx, key)
		if err == nil {
			err = s.awaitChange(ctx, key, deleted.Header.Revision, clientv3.WithFilterDelete())
		}
		if err != nil {
			select {
			case <-time.After(100 * time.Millisecond):
			case <-ctx.Done():
			}
		}
	}
}

// awaitChange returns at the first change of key after revision that passes the filter.
func (s *Store) awaitChange(ctx context.Context, key string, revision int64, filter clientv3.OpOption) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for batch := range s.client.Watch(ctx, key, clientv3.WithRev(revision+1), filter) {
		if batch.Err() != nil || len(batch.Events) > 0 {
			return batch.Err()
		}
	}
	return streamEnded(ctx)
}

func (s *Store) markKnown(lease clientv3.LeaseID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.known[lease] = true
}

func (s *Store) isKnown(lease clientv3.LeaseID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.known[lease]
}
