package main

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestTheREADMEShowsThisProgram(t *testing.T) {
	efatest.RequireSnippets(t, "../../README.md", "main.go")
}

func TestTheMessageArrives(t *testing.T) {
	fabric := efatest.Own(efasim.StartDetached(efasim.Config{}))(t)
	hello := exec.Command("go", "run", ".")
	hello.Env = efatest.Must(fabric.Environ())(t)
	out, err := hello.CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Equal(t, "received \"hello\"\n", string(out))
}
