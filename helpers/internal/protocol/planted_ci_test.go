//go:build ci

package protocol

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheSimulationFindsPlantedBugs(t *testing.T) {
	for name, bug := range map[string]struct{ file, right, wrong, finding string }{
		"a tag does not wait for its fence": {
			"notice.go", "l.established && l.debts == 0", "l.established", "landed after a later write or notice"},
		"a new target overtakes a revocation": {
			"owner.go", "\tl.sendDue()\n", "", "a byte landed|reached a later one"},
		"a confirmation is trusted before the fences that it names": {
			"revoke.go", "l.endConfirmation(int(i), l.asked)", "l.endConfirmation(int(i), nil)", "through a closed lease|reached a later one"},
		"a peer that is gone is not reset": {
			"owner.go", "l.resetDue = true", "", "after its writer was reported gone|through a closed lease"},
		"a notice counts as sent before an earlier message does": {
			"channel.go", "\tif i != l.head {\n", "\tif l.outbox[i].call.notified(); i != l.head {\n", "reported as sent while a message was missing"},
	} {
		t.Run(name, func(t *testing.T) {
			source, err := os.ReadFile(bug.file)
			require.NoError(t, err)
			require.Equal(t, 1, strings.Count(string(source), bug.right))
			dir := t.TempDir()
			planted, overlay := filepath.Join(dir, bug.file), filepath.Join(dir, "overlay.json")
			replace, err := json.Marshal(map[string]map[string]string{"Replace": {bug.file: planted}})
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(planted, []byte(strings.Replace(string(source), bug.right, bug.wrong, 1)), 0o600))
			require.NoError(t, os.WriteFile(overlay, replace, 0o600))

			out, err := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-overlay", overlay, "-run", "^TestSimulation$", ".").CombinedOutput()

			require.Error(t, err)
			require.Regexp(t, bug.finding, string(out))
		})
	}
}
