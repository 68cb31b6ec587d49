package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs/internal/test/efatest"
)

// onTerminal runs a command whose stderr is a terminal, and returns what that has shown.
// A nil stdout is the terminal too.
func onTerminal(t *testing.T, stdout io.Writer, args ...string) string {
	screen := efatest.Own(os.OpenFile("/dev/ptmx", os.O_RDWR, 0))(t)
	require.NoError(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number := efatest.Must(unix.IoctlGetUint32(int(screen.Fd()), unix.TIOCGPTN))(t)
	terminal := efatest.Must(os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0))(t)

	cmd := efaCommand(t, args...)
	cmd.Stdout = cmp.Or(stdout, io.Writer(terminal))
	cmd.Stderr = terminal
	require.NoError(t, cmd.Start())
	terminal.Close()
	shown, _ := bufio.NewReader(screen).ReadString(0) // a closed terminal ends with EIO
	require.NoError(t, cmd.Wait())
	return shown
}

// The other tests show that there is no bar off a terminal, by requiring an empty stderr.
func TestATerminalGetsAProgressBarUnlessOutputIsPiped(t *testing.T) {
	args := []string{"bw", "--sim", "--size", "1k,2k", "--duration", "10ms"}
	require.Regexp(t, `1 KiB \(1 of 2\) +0% \|(?s:.*)2 KiB \(2 of 2\)`, onTerminal(t, nil, args...))

	var piped strings.Builder
	require.Empty(t, onTerminal(t, &piped, args...))
	require.Contains(t, piped.String(), "2 KiB")
}

func TestWatchRedrawsATerminal(t *testing.T) {
	shown := onTerminal(t, nil, "stats", "--sim", "--watch", "--count", "2", "--interval", "1ms")
	require.Equal(t, 2, strings.Count(shown, clearScreen+emulatedNotice))
}
