package main

import (
	"bufio"
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs/internal/efatest"
)

// The other tests show that there is no bar on a pipe, by requiring an empty stderr.
func TestATerminalGetsAProgressBar(t *testing.T) {
	screen := efatest.Own(os.OpenFile("/dev/ptmx", os.O_RDWR, 0))(t)
	require.NoError(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number := efatest.Must(unix.IoctlGetUint32(int(screen.Fd()), unix.TIOCGPTN))(t)
	terminal := efatest.Must(os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0))(t)

	cmd := efaCommand(t, "bw", "--sim", "--size", "1k,2k", "--duration", "10ms")
	cmd.Stderr = terminal
	stdout, err := cmd.Output()
	require.NoError(t, err)
	terminal.Close()

	shown, _ := bufio.NewReader(screen).ReadString(0) // a closed terminal ends with EIO
	require.Regexp(t, `1 KiB \(1 of 2\) +0% \|(?s:.*)2 KiB \(2 of 2\)`, shown)
	require.NotContains(t, string(stdout), "%")
}
