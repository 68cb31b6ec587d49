package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const moduleRoot = "../.."

func TestTheCommittedMirrorsAreCurrent(t *testing.T) {
	files, err := generate(moduleRoot)
	require.NoError(t, err)
	for path, want := range files {
		got, err := os.ReadFile(filepath.Join(moduleRoot, path))
		require.NoError(t, err)
		assert.Equal(t, string(want), string(got), "%s is stale: run go generate ./internal/work", path)
	}
}

// withCompletionField generates from a copy of the module whose WC has one more field, and which has no mirrors.
func withCompletionField(t *testing.T, field string) (map[string][]byte, error) {
	root := t.TempDir()
	for _, pattern := range []string{"zz_generated_[es]*.go", "efa/*.go", "internal/work/*.go"} {
		paths, err := filepath.Glob(filepath.Join(moduleRoot, pattern))
		require.NoError(t, err)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			if strings.HasPrefix(string(text), banner) {
				continue
			}
			copied := filepath.Join(root, strings.TrimPrefix(path, moduleRoot))
			edited := strings.Replace(string(text), "\ntype WC struct {\n\t//", "\ntype WC struct {\n"+field+"\n\t//", 1)
			require.NoError(t, os.MkdirAll(filepath.Dir(copied), 0o777))
			require.NoError(t, os.WriteFile(copied, []byte(edited), 0o666))
		}
	}
	return generate(root)
}

func TestANewFieldReachesEveryMirror(t *testing.T) {
	files, err := withCompletionField(t, "Lanes [2]LinkLayer")
	require.NoError(t, err)
	assert.Regexp(t, `type Completion struct {\n\tLanes +\[2\]verbs.LinkLayer\n`, string(files["internal/work/zz_generated_mirrors.go"]))
	assert.Contains(t, string(files["hand/zz_generated_records.h"]), "struct hand_completion {\n\tuint8_t Lanes[2];\n")
	assert.Contains(t, string(files["efa/zz_generated_layout.go"]), "unsafe.Offsetof(work.Completion{}.Lanes)")
	assert.Contains(t, string(files["hand/zz_generated_layout.go"]), "unsafe.Offsetof(C.struct_hand_completion{}.Lanes)")
}

func TestAFieldThatCCannotHoldIsRefused(t *testing.T) {
	for _, field := range []string{"Odd string", "Odd QPCap", "Odd any", "Odd missing.Type"} {
		_, err := withCompletionField(t, field)
		require.ErrorContains(t, err, "the field WC.Odd cannot be mirrored", field)
	}
}
