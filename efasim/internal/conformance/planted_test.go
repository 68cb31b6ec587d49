//go:build linux && cgo && ci

package conformance

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// It builds the comparison again, with one errno of the stand-in changed.
func TestAWrongErrnoFailsTheComparison(t *testing.T) {
	recording(t)
	const right = "req.PKeyIndex != 0:\n\t\treturn syscall.EOPNOTSUPP"
	source := must(filepath.Abs("../model/driver_qp.go"))
	text := string(must(os.ReadFile(source)))
	require.Contains(t, text, right)
	planted, overlay := filepath.Join(t.TempDir(), "planted.go"), filepath.Join(t.TempDir(), "overlay.json")
	text = strings.Replace(text, right, strings.Replace(right, "EOPNOTSUPP", "EINVAL", 1), 1)
	require.NoError(t, os.WriteFile(planted, []byte(text), 0o600))
	require.NoError(t, os.WriteFile(overlay, must(json.Marshal(map[string]map[string]string{"Replace": {source: planted}})), 0o600))

	out, err := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-overlay", overlay, "-run", "Agrees").CombinedOutput()
	require.Error(t, err, "%s", out)
	require.Contains(t, string(out), `p5 modify with pkey 1: the driver gives "EOPNOTSUPP", and the stand-in "EINVAL"`)
}
