package helpers_test

import (
	"context"
	"fmt"
	"log"
	"math/big"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// A launcher would give each process its Rank and Size, and the config could stay empty.
func ExampleAllGather() {
	ctx := context.Background()
	group, err := helpers.OpenGroup(ctx, helpers.GroupConfig{Rank: 0, Size: 1})
	if err != nil {
		log.Fatal(err)
	}
	defer group.Close()

	type hello struct{ Host string }
	all, err := helpers.AllGather(ctx, group, hello{fmt.Sprint("node", group.Rank)})
	fmt.Println(all, err)
	// Output: [{node0}] <nil>
}

func gatherError[T any](t testing.TB, g helpers.Group, value T) error {
	_, err := helpers.AllGather(efatest.Context(t), g, value)
	return err
}

func TestAllGatherRefusesWhatJSONWouldChange(t *testing.T) {
	type hidden struct{ rkey uint32 }
	type mixed struct {
		Name  string
		Inner []*hidden
	}
	type embedding struct {
		helpers.EndpointInfo
		Rank int
	}
	g := openGroups(t, 1)[0]
	for want, err := range map[string]error{
		"change string;":                    gatherError(t, g, "\xff\x01id"),
		"hidden.rkey;":                      gatherError(t, g, hidden{7}),
		"mixed.Inner[1].rkey;":              gatherError(t, g, mixed{"a", []*hidden{{}, {7}}}),
		"embedding.Rank;":                   gatherError(t, g, embedding{Rank: 1}),
		`map[string]int["\xff"];`:           gatherError(t, g, map[string]int{"\xff": 1}),
		`map[string]interface {}["count"];`: gatherError(t, g, map[string]any{"count": 1}),
		"cannot be read back":               gatherError[fmt.Stringer](t, g, time.Second),
		"unsupported type":                  gatherError(t, g, func() {}),
		"the limit is 65536":                gatherError(t, g, strings.Repeat("x", 64<<10-1)),
	} {
		assert.ErrorContains(t, err, want)
	}
	require.NoError(t, gatherError(t, g, 0), "a refused value must leave the group usable")
}

func TestAllGatherTakesWhatJSONKeeps(t *testing.T) {
	type base struct{ ID uint64 }
	type value struct {
		base
		When     time.Time
		Address  netip.AddrPort
		Big      *big.Int
		Endpoint helpers.EndpointInfo
		Region   helpers.RemoteRegion
		Raw      []byte
		Empty    []int  `json:",omitempty"`
		Local    func() `json:"-"`
		Any      any
		unset    int
	}
	mine := value{
		base: base{1<<64 - 1}, When: time.Now(), Address: netip.MustParseAddrPort("[::1]:1"), Big: big.NewInt(5),
		Raw: []byte("\xff"), Empty: []int{}, Local: func() {}, Any: "<text>", unset: 0,
	}
	got := efatest.Must(helpers.AllGather(efatest.Context(t), openGroups(t, 1)[0], mine))(t)[0]
	require.True(t, got.When.Equal(mine.When))
	require.Equal(t, []any{mine.ID, mine.Raw, mine.Any}, []any{got.ID, got.Raw, got.Any})
}

func TestAllGatherRefusals(t *testing.T) {
	g := openGroups(t, 1)[0]
	for want, bad := range map[string]helpers.Group{
		"has no Store":  {Size: 1},
		"Size is 0":     {Store: g.Store},
		"Size is 65537": {Store: g.Store, Size: 1<<16 + 1},
		"Rank is -1":    {Store: g.Store, Rank: -1, Size: 1},
		"Rank is 1":     {Store: g.Store, Rank: 1, Size: 1},
	} {
		assert.ErrorContains(t, gatherError(t, bad, 0), want)
	}
	var noContext context.Context
	_, err := helpers.AllGather(noContext, g, 0)
	assert.ErrorContains(t, err, "the context is nil")
}

func TestAllGatherNamesARankThatDisagrees(t *testing.T) {
	for want, state := range map[string]string{
		"rank 1 runs another version":  `{"version":1,"size":2}`,
		"rank 1 has a Size of 3":       `{"version":2,"size":3}`,
		`gave up call 1: red \x1b[31m`: `{"version":2,"size":2,"call":1,"phase":"failed","error":"red \u001b[31m"}`,
	} {
		groups := openGroups(t, 2)
		require.NoError(t, groups[1].Store.Put(t.Context(), "rank/1/gather", []byte(state)))
		assert.ErrorContains(t, gatherError(t, groups[0], 0), want)
	}
}
