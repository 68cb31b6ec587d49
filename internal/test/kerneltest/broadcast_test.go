//go:build kernel

package kerneltest

import (
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/internal/test/efatest"
	"github.com/efa-go/verbs/internal/test/treetest"
)

// The ring is smaller than the files, so its pinned pages are filled many times over.
func TestBcastCopiesAFolder(t *testing.T) {
	const ranks = 3
	src, top := t.TempDir(), t.TempDir()
	treetest.Write(t, src+"/weights", efatest.Pattern(1, 2<<20))
	treetest.Write(t, src+"/sub/config.json", []byte("{}"))
	card := openCard(t, "efa_0")
	before := efatest.Must(card.Objects())(t)

	var all sync.WaitGroup
	for rank := range ranks {
		cmd := exec.CommandContext(t.Context(), "efa", "bcast", src, fmt.Sprint(top, "/", rank), "--memory", "512k", "--wait", "5m",
			"--rank", fmt.Sprint(rank), "--size", fmt.Sprint(ranks), "--rendezvous", "127.0.0.1", "--device", "efa_0,efa_1")
		cmd.Env = append(os.Environ(), "EFA_JOB_KEY=secret")
		all.Go(func() {
			out, err := cmd.CombinedOutput()
			assert.NoError(t, err, "rank %d: %s", rank, out)
			assert.NotContains(t, string(out), "Emulated")
		})
	}
	all.Wait()
	for rank := range ranks {
		treetest.RequireCopy(t, src, fmt.Sprint(top, "/", rank))
	}
	require.Equal(t, before, efatest.Must(card.Objects())(t))
}
