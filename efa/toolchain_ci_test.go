//go:build ci

package efa_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestThePerRequestCallsInline(t *testing.T) {
	out, err := exec.Command("go", "build", "-gcflags=-m", ".").CombinedOutput()
	require.NoError(t, err, "%s", out)
	for _, name := range []string{"(*SendWR).SetSend", "(*SendWR).SetWrite", "(*SendWR).SetRead", "(*MR).SGE", "(*MR).sge", "Remote.Slice", "Remote.slice"} {
		require.True(t, strings.Contains(string(out), "can inline "+name+"\n"), name)
	}
}

func TestVetFlagsACopyOfEachHandle(t *testing.T) {
	out, err := exec.Command("go", "vet", "./testdata/copies").CombinedOutput()
	require.Error(t, err)
	for _, name := range []string{"Context", "PD", "CQ", "QP", "MR", "AH", "CompChannel", "CompCounter"} {
		require.Contains(t, string(out), "verbs/efa."+name+" contains")
	}
}
