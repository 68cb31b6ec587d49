package helpers_test

import (
	"context"
	"errors"
	"log"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
	"github.com/efa-go/verbs/internal/test/grouptest"
)

// shareWeights gives every rank the tensors of rank 0.
func shareWeights(ctx context.Context, t *helpers.Transport, g helpers.Group, tensors [][]byte) error {
	var regions []*helpers.Region
	for _, tensor := range tensors {
		region, err := t.Register(tensor, efa.AccessLocalWrite|efa.AccessRemoteRead)
		if err != nil {
			return err
		}
		defer region.Close()
		regions = append(regions, region)
	}
	err := t.Broadcast(ctx, g, regions, helpers.BroadcastConfig{})
	if some, ok := errors.AsType[*helpers.BroadcastError](err); ok {
		log.Print(some) // the other ranks have them
		return nil
	}
	return err
}

func TestTheBroadcastPagesSnippetsComeFromTests(t *testing.T) {
	efatest.RequireSnippets(t, "../docs/broadcast.md", "broadcast_example_test.go")
}

func TestShareWeights(t *testing.T) {
	want := [][]byte{efatest.Pattern(1, 100), efatest.Pattern(2, 50_000)}
	members := newMembers(t, 3)
	grouptest.Each([]helpers.Group{members[0].group, members[1].group, members[2].group}, func(g helpers.Group) {
		tensors := want
		if g.Rank > 0 {
			tensors = [][]byte{make([]byte, 100), make([]byte, 50_000)}
		}
		assert.NoError(t, shareWeights(efatest.Context(t), members[g.Rank].Transport, g, tensors))
		assert.Equal(t, want, tensors)
	})
}
