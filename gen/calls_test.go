//go:build linux && (amd64 || arm64)

package main

import (
	"fmt"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/gen/internal/api"
	"github.com/efa-go/verbs/gen/internal/cdecl"
)

func realPackage(t *testing.T) *api.Package {
	p, err := bindTree(moduleRoot, realHeaders(t), realRules(t), committedManifest(t))
	require.NoError(t, err)
	return p
}

func exported(p *api.Package) []*api.Func {
	return slices.DeleteFunc(slices.Clone(p.Funcs), func(fn *api.Func) bool { return !token.IsExported(fn.Name) })
}

// buildDriver builds testdata/record with a list of every exported call.
func buildDriver(t *testing.T, tg target, p *api.Package, files overlay) string {
	list := "package main\nimport \"github.com/efa-go/verbs\"\nvar calls = []call{\n"
	for _, fn := range exported(p) {
		// The other hand-bound inlines have a way out when their slot is null.
		usesSlots := fn.Slot != nil || fn.C.Name == "ibv_bind_mw"
		list += fmt.Sprintf("{%q, verbs.%s, %t, %t},\n", fn.C.Name, fn.Name, fn.C.Result.Kind == cdecl.Void, usesSlots)
	}
	files["gen/testdata/record/calls.go"] = writeFile(t, filepath.Join(t.TempDir(), "calls.go"), list+"}\n")
	return tg.goBuild(t, "./gen/testdata/record", files)
}

// transcripts returns the driver's lines, by their first word.
func transcripts(t *testing.T, tg target, files overlay) map[string][]string {
	p, dir := realPackage(t), t.TempDir()
	r := newRecorders(p)
	writeFile(t, filepath.Join(dir, "recorders.h"), r.String())
	tg.linkLibraries(t, dir, committedManifest(t).Release, r.versions,
		"-I"+dir, "-I"+filepath.Join(realHeaders(t), "include"), "gen/testdata/world.c")
	sides := map[string][]string{}
	for _, line := range lines(tg.run(t, buildDriver(t, tg, p, files), dir)) {
		side, rest, _ := strings.Cut(line, " ")
		sides[side] = append(sides[side], rest)
	}
	require.Greater(t, len(sides["c"]), 10*len(exported(p)))
	t.Logf("%d functions, %d calls compared with C", len(exported(p)), len(sides["c"]))
	return sides
}

func checkCalls(t *testing.T, tg target) {
	sides := transcripts(t, tg, overlay{})
	assert.Empty(t, differences(t, sides["c"], sides["go"]))
	assert.Contains(t, strings.Join(sides["go"], "\n"), `ibv_wr_rdma_write, success: result "" errno 0: ibv_qp_ex.wr_rdma_write(`)

	require.NotEmpty(t, sides["alone"])
	for _, line := range sides["alone"] {
		assert.Contains(t, line, fmt.Sprintf("errno %d: memory", syscall.EOPNOTSUPP), "a null slot")
	}
}

func TestEveryCallDoesWhatCDoes(t *testing.T) {
	t.Parallel()
	checkCalls(t, host)
}

func TestWithoutCgoEveryCallIsUnsupported(t *testing.T) {
	t.Parallel()
	p := realPackage(t)
	var want []string
	for _, fn := range exported(p) {
		errno := syscall.EOPNOTSUPP
		if fn.Pure {
			errno = 0
		}
		want = append(want, fmt.Sprintf("%s %d", fn.C.Name, errno))
	}
	driver := buildDriver(t, target{goEnv: []string{"CGO_ENABLED=0"}}, p, overlay{})
	assert.Equal(t, want, lines(host.run(t, driver, "")))
}
