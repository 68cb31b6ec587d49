//go:build ci

package helpers_test

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/efa-go/verbs/internal/test/efatest"
)

// .ci/old-peer builds testdata/peer from the released commit and from this one, and runs this.
func TestAReleasedPeer(t *testing.T) {
	builds := map[string]string{"old": os.Getenv("OLD_PEER"), "new": os.Getenv("NEW_PEER")}
	if builds["old"] == "" {
		t.Skip("run it with .ci/old-peer")
	}
	for _, how := range []string{"connect", "join"} {
		for _, roles := range [][]string{{"old", "new"}, {"new", "old"}} {
			t.Run(how+" "+strings.Join(roles, " to "), func(t *testing.T) {
				folder, env := t.TempDir(), efatest.Must(efatest.Fabric(t).Environ())(t)
				if how == "join" {
					env = append(env, "FLOOD=1")
				}
				var ranks sync.WaitGroup
				for rank, devices := range [][]string{nearDevices[:3], farDevices[:2]} {
					cmd := exec.CommandContext(t.Context(), builds[roles[rank]], append([]string{how, strconv.Itoa(rank), folder}, devices...)...)
					cmd.Env = env
					ranks.Go(func() {
						out, err := cmd.CombinedOutput()
						assert.NoError(t, err)
						assert.Equal(t, "ok\n", string(out), "the %s peer", roles[rank])
					})
				}
				ranks.Wait()
			})
		}
	}
}
