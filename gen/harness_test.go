//go:build linux && (amd64 || arm64)

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/gen/internal/handwritten"
	"github.com/efa-go/verbs/gen/internal/manifest"
	"github.com/efa-go/verbs/gen/internal/rules"
)

// moduleRoot is where the committed output lies.
var moduleRoot, _ = filepath.Abs("..")

// target is an architecture to compile for and run on.
type target struct {
	cc     string
	goEnv  []string
	runner []string
}

var host = target{cc: "gcc", goEnv: []string{"CGO_ENABLED=1"}}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(text)
}

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o777))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o666))
	return path
}

// edit replaces the first old in a file.
func edit(t *testing.T, path, old, replacement string) {
	t.Helper()
	text := readFile(t, path)
	require.Contains(t, text, old)
	writeFile(t, path, strings.Replace(text, old, replacement, 1))
}

// run returns what a command prints. It runs in the module's root.
func run(t *testing.T, env []string, argv ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir = moduleRoot
	cmd.Stderr = &stderr
	cmd.Env = append(append(os.Environ(), "LD_LIBRARY_PATH="), env...)
	out, err := cmd.Output()
	require.NoError(t, err, "%q\n%s", argv, &stderr)
	return string(out)
}

func (tg target) run(t *testing.T, program, libraryPath string) string {
	t.Helper()
	return run(t, []string{"LD_LIBRARY_PATH=" + libraryPath}, append(tg.runner, program)...)
}

// overlay maps files of the module to their stand-ins. An empty one hides the file.
type overlay map[string]string

// goBuild builds a package of the module with some files replaced.
func (tg target) goBuild(t *testing.T, pkg string, files overlay) string {
	t.Helper()
	spec, err := json.Marshal(map[string]overlay{"Replace": files})
	require.NoError(t, err)
	dir := t.TempDir()
	program := filepath.Join(dir, "program")
	run(t, tg.goEnv, "go", "build", "-buildvcs=false", "-ldflags=-s", "-overlay", writeFile(t, filepath.Join(dir, "overlay.json"), string(spec)), "-o", program, pkg)
	return program
}

// linkLibraries builds C into one file in dir, which stands for both libraries
// of a release. Versions gives each symbol's version.
func (tg target) linkLibraries(t *testing.T, dir, release string, versions map[string]string, args ...string) {
	t.Helper()
	names := map[string]string{}
	for name, version := range versions {
		names[version] += name + "; "
	}
	script := ""
	for version, list := range names {
		script += fmt.Sprintf("%s { global: %s};\n", version, list)
	}
	file := "libibverbs.so.1.0." + release
	scriptFile := writeFile(t, filepath.Join(dir, "versions.map"), script)
	run(t, nil, append([]string{tg.cc, "-shared", "-fPIC", "-Wl,--version-script=" + scriptFile, "-o", filepath.Join(dir, file)}, args...)...)
	for _, link := range []string{"libibverbs.so.1", "libefa.so.1"} {
		require.NoError(t, os.Symlink(file, filepath.Join(dir, link)))
	}
}

// newRoot returns a module to generate into, which has only the hand-written files.
func newRoot(t *testing.T) string {
	t.Helper()
	root := t.TempDir()
	writeFile(t, filepath.Join(root, "headers/umbrella.h"), readFile(t, moduleRoot, "headers/umbrella.h"))
	entries, err := os.ReadDir(moduleRoot)
	require.NoError(t, err)
	for _, entry := range entries {
		if handwritten.IsSource(entry.Name()) {
			writeFile(t, filepath.Join(root, entry.Name()), readFile(t, moduleRoot, entry.Name()))
		}
	}
	return root
}

// generatedIn returns the overlay that puts another root's package verbs in place of ours.
func generatedIn(t *testing.T, root string) overlay {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(root, "zz_generated_*.go"))
	require.NoError(t, err)
	require.Len(t, paths, 3)
	files := overlay{}
	for _, path := range paths {
		files[filepath.Base(path)] = path
	}
	return files
}

func committedManifest(t *testing.T) manifest.Manifest {
	t.Helper()
	m, err := manifest.Read(moduleRoot)
	require.NoError(t, err)
	return m
}

// fetched returns where headers/fetch has put a release.
func fetched(t *testing.T, release string) string {
	t.Helper()
	prefix := filepath.Join(moduleRoot, "headers/_cache", release)
	if _, err := os.Stat(filepath.Join(prefix, ".complete")); err != nil {
		t.Skipf("needs rdma-core's headers: run headers/fetch %s", release)
	}
	return prefix
}

// realHeaders returns the tree that the committed output came from.
func realHeaders(t *testing.T) string {
	t.Helper()
	return fetched(t, committedManifest(t).Release)
}

func realRules(t *testing.T) *rules.Table {
	t.Helper()
	table, err := pinnedRules(moduleRoot)
	require.NoError(t, err)
	return table
}
