package helpers

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzGatherEntry(f *testing.F) {
	f.Add("rank/1", []byte(`{"version":1,"size":3,"nonce":"n","echo":"","value":[1]}`))
	f.Add("rank/-1", []byte(`{}`))
	f.Fuzz(func(t *testing.T, key string, data []byte) {
		r := &round{Group: Group{Rank: 2, Size: 3}, entries: make([]gatherEntry, 3)}
		r.record(key, data)
		require.Zero(t, r.entries[2], "the store overwrote this rank's own entry")
		for _, entry := range r.entries {
			require.True(t, entry.Nonce == "" || entry.Size == 3 && json.Valid(entry.Value))
		}
		require.Less(t, len(r.describeMissing()), 600)
	})
}
