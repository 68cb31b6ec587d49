//go:build ci && linux && amd64

package main

import (
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func arm64(t *testing.T) target {
	const cc, qemu = "aarch64-linux-gnu-gcc", "qemu-aarch64"
	for _, program := range []string{cc, qemu} {
		if _, err := exec.LookPath(program); err != nil {
			t.Skipf("needs %s: install gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user", program)
		}
	}
	return target{
		cc:     cc,
		goEnv:  []string{"GOARCH=arm64", "CGO_ENABLED=1", "CC=" + cc},
		runner: []string{qemu, "-L", "/usr/aarch64-linux-gnu"},
	}
}

func TestLayoutsMatchGCCOnArm64(t *testing.T) { checkLayouts(t, arm64(t)) }

func TestEveryCallDoesWhatCDoesOnArm64(t *testing.T) { checkCalls(t, arm64(t)) }

func TestOddMembersMatchGCCOnArm64(t *testing.T) { checkMembers(t, arm64(t)) }

func TestEachReleaseGeneratesAPackageThatBuilds(t *testing.T) {
	for _, release := range []string{"28.9", "debian", "53.0", "59.0", committedManifest(t).Release} {
		t.Run(release, func(t *testing.T) {
			root := newRoot(t)
			require.NoError(t, generate(io.Discard, root, fetched(t, release), realRules(t), false))
			host.goBuild(t, ".", generatedIn(t, root))
			run(t, nil, host.cc, "-Wall", "-Werror", "-fsyntax-only", "-xc", "-include", filepath.Join(root, "hand/zz_generated_verbs.h"), "/dev/null")
		})
	}
}

// damaged returns an overlay in which one generated file has been edited.
func damaged(t *testing.T, file, old, replacement string) overlay {
	path := writeFile(t, filepath.Join(t.TempDir(), file), readFile(t, moduleRoot, file))
	edit(t, path, old, replacement)
	return overlay{file: path}
}

func TestTheLayoutTestSeesABrokenOffset(t *testing.T) {
	p := newProbe(committedManifest(t))
	const ahn = "// comp_mask\n\tAHN "
	diffs := differences(t, p.inRealC(t, host), p.inGo(t, host, damaged(t, "zz_generated_structs.go", ahn, "\n_ byte\nAHN ")))
	assert.Contains(t, diffs, `C has "offset efadv_ah_attr.ahn 8", we have "offset efadv_ah_attr.ahn 10"`)
}

func TestTheCallTestSeesAWrongSlot(t *testing.T) {
	sides := transcripts(t, host, damaged(t, "zz_generated_calls.go", "qp.WRRDMAWrite.address", "qp.WRRDMARead.address"))
	assert.Contains(t, strings.Join(differences(t, sides["c"], sides["go"]), "\n"), "ibv_wr_rdma_write, success")
}
