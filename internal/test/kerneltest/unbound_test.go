//go:build kernel

package kerneltest

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// command runs efa, and returns its output as one line.
func command(t *testing.T, line string) (output string, status int) {
	cmd := exec.CommandContext(t.Context(), "efa", strings.Fields(line)...)
	out, err := cmd.CombinedOutput()
	require.NotNil(t, cmd.ProcessState, err)
	return strings.Join(strings.Fields(string(out)), " "), cmd.ProcessState.ExitCode()
}

const briefCheck = "check --rounds 1 --duration 10ms --message-size 8k --depth 2 --min-percent 0 --timeout 1m"

func TestAnUnboundCardIsNamed(t *testing.T) {
	const anySpeed = " --min-bandwidth 1kbit/s"
	output, status := command(t, briefCheck+anySpeed)
	require.Zero(t, status, output)

	devices := efatest.Must(efa.Devices())(t)
	address := devices[len(devices)-1].PCIAddress
	require.NoError(t, os.WriteFile("/sys/bus/pci/drivers/efa/unbind", []byte(address), 0))
	t.Cleanup(func() { require.NoError(t, os.WriteFile("/sys/bus/pci/drivers/efa/bind", []byte(address), 0)) })

	for _, line := range []string{briefCheck + anySpeed, "doctor --no-fence --timeout 2m", "stats"} {
		output, status := command(t, line)
		require.Equal(t, 1, status, output)
		require.Contains(t, output, "the EFA card at "+address+" is on the PCI bus, but no driver serves it", line)
	}
	output, _ = command(t, "stats --prometheus")
	require.Contains(t, output, `efa_device_up{device="`+address+`"} 0`)
}

// The command cannot tell that the guest's cards are emulated. They are near the floor, on either side.
func TestTheFloorAppliesOnTheRealDriver(t *testing.T) {
	output, status := command(t, "check --rounds 1 --duration 10ms --message-size 256k --depth 4 --min-percent 0 --timeout 1m -d efa_0,efa_1")
	require.Contains(t, output, "floor 5 Gbit/s")
	require.Equal(t, strings.Contains(output, "under the floor of"), status != 0, output)
}
