//go:build linux && (amd64 || arm64)

package main

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/efa-go/verbs/gen/internal/manifest"
)

// checkJSON requires that no struct loses data, and returns what became of each.
func checkJSON(t *testing.T, m manifest.Manifest, files overlay) []string {
	list := "package main\nimport \"github.com/efa-go/verbs\"\nvar values = []any{\n"
	for _, e := range m.Entries {
		if e.Callable() && slices.Contains([]manifest.Kind{manifest.Struct, manifest.Union, manifest.Opaque}, e.Kind) {
			list += "verbs." + e.Go + "{},\n"
		}
	}
	files["gen/testdata/json/values.go"] = writeFile(t, filepath.Join(t.TempDir(), "values.go"), list+"}\n")
	out := host.run(t, host.goBuild(t, "./gen/testdata/json", files), "")
	assert.NotContains(t, out, "LOST")
	return lines(out)
}

func TestNoStructLosesDataInJSON(t *testing.T) {
	t.Parallel()
	assert.Subset(t, checkJSON(t, committedManifest(t), overlay{}),
		[]string{"GID whole", "AHAttr whole", "WC whole", "SendWR whole", "FlowSpec whole", "AsyncEvent whole", "Buf refused"})
}
