//go:build linux && (amd64 || arm64)

package main

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const newHeader = `#ifndef INNER_H
#define INNER_H
#include <infiniband/verbs.h>
#define EFADV_NEW_LIMIT 9
enum efadv_new_kind { EFADV_NEW_KIND_A };
struct efadv_new { int a; };
static inline int efadv_new_paint(struct ibv_brush *b, uint32_t n) { return b->paint(b, n); }
#endif
`

func TestEveryHeaderUnderInfinibandIsBound(t *testing.T) {
	for name, includer := range map[string]func(*small) string{
		"efadv.h":    func(s *small) string { return s.header("efadv.h") },
		"verbs.h":    func(s *small) string { return s.header("verbs.h") },
		"umbrella.h": func(s *small) string { return filepath.Join(s.root, "headers/umbrella.h") },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSmall(t)
			s.generate()
			writeFile(t, s.header("outer.h"), "#include \"more/inner.h\"\n")
			writeFile(t, s.header("more/inner.h"), newHeader)
			writeFile(t, includer(s), readFile(t, includer(s))+"#include <infiniband/outer.h>\n")
			report := s.generate()
			for _, added := range []string{"constant EFADV_NEW_LIMIT", "enum efadv_new_kind", "struct efadv_new ", "inline efadv_new_paint"} {
				assert.Contains(t, report, "added   "+added)
			}

			writeFile(t, s.header("more/inner.h"), strings.Replace(newHeader, "#endif", "int efadv_absent(void);\n#endif", 1))
			assert.Contains(t, s.refusal(), "more/inner.h:8: efadv_absent: neither library exports it")

			s.rules.Excluded = map[string]string{"more/inner.h": "not ours"}
			assert.Contains(t, s.generate(), "added   excluded more/inner.h: not ours")
		})
	}
}

func TestAHeaderFromElsewhereStopsTheGenerator(t *testing.T) {
	s := newSmall(t)
	writeFile(t, filepath.Join(s.root, "headers/umbrella.h"), "#include <infiniband/efadv.h>\n#include <time.h>\n")
	system := writeFile(t, filepath.Join(s.prefix, "infiniband/stray.h"), "struct stray { int a; };\n")
	s.declare(`#include "../../infiniband/stray.h"`)
	refusal := s.refusal()
	assert.Contains(t, refusal, "umbrella.h:2: time.h: only headers under infiniband/ are bound")
	assert.Contains(t, refusal, system+" stood in for a header")
}

// A build of rdma-core's source links to its headers from build/include.
func TestHeadersMayBeLinks(t *testing.T) {
	s := newSmall(t)
	s.generate()
	source := t.TempDir()
	for _, name := range []string{"verbs.h", "verbs_api.h", "efadv.h"} {
		require.NoError(t, os.Rename(s.header(name), filepath.Join(source, name)))
		require.NoError(t, os.Symlink(filepath.Join(source, name), s.header(name)))
	}
	assert.Contains(t, s.generate(), "0 added, 0 changed, 0 removed")
}

func TestWithNoCondaClientFetchPointsToASourceBuild(t *testing.T) {
	dir := t.TempDir()
	for _, tool := range []string{"cat", "dirname", "flock", "grep", "mkdir", "rm", "sed", "tr"} {
		path, err := exec.LookPath(tool)
		require.NoError(t, err)
		require.NoError(t, os.Symlink(path, filepath.Join(dir, tool)))
	}
	writeFile(t, filepath.Join(dir, "VERSION"), "65.0\n")
	fetch := exec.CommandContext(t.Context(), "sh", writeFile(t, filepath.Join(dir, "fetch"), readFile(t, moduleRoot, "headers/fetch")))
	fetch.Env = []string{"PATH=" + dir}
	out, err := fetch.CombinedOutput()
	require.Error(t, err)
	const command = "RDMA_CORE_PREFIX=/path/to/rdma-core/build go generate ."
	assert.Contains(t, string(out), command)
	assert.Contains(t, readFile(t, moduleRoot, "docs/generating.md"), command)
}

func TestPinningWritesWhatFetchChecks(t *testing.T) {
	s := newSmall(t)
	require.NoError(t, generate(io.Discard, s.root, s.prefix, &s.rules, true))
	table, err := pinnedRules(s.root)
	require.NoError(t, err)
	assert.Equal(t, 1, table.Release)

	cached := filepath.Join(s.root, "headers/_cache/1.0")
	require.NoError(t, os.CopyFS(filepath.Join(cached, "include"), os.DirFS(filepath.Join(s.prefix, "include"))))
	writeFile(t, filepath.Join(cached, ".complete"), "")
	fetch := writeFile(t, filepath.Join(s.root, "headers/fetch"), readFile(t, moduleRoot, "headers/fetch"))
	assert.Equal(t, cached+"\n", run(t, nil, "sh", fetch))

	edit(t, filepath.Join(cached, "include/infiniband/verbs.h"), "coats", "layers")
	out, err := exec.CommandContext(t.Context(), "sh", fetch).CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(out), "are not the pinned ones")
}

// go mod tidy gives an importer what its imports and their tests need, whatever their build tags.
func TestOnlyTheGeneratorImportsItsModules(t *testing.T) {
	out := run(t, nil, "grep", "-rlE", "--include=*.go", "--exclude-dir=gen", "--exclude-dir=_cache", "--exclude-dir=.*[a-z]",
		`"(modernc.org/|github.com/dave/jennifer|github.com/efa-go/verbs/gen)|^//go:generate go tool gen`, ".")
	assert.Equal(t, []string{"./tools.go"}, lines(out))
	assert.NotContains(t, readFile(t, moduleRoot, "tools.go"), "\nimport")
}
