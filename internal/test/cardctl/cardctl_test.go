package cardctl

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func configWith(t *testing.T, registers map[Register]uint32) string {
	config := make([]byte, 256)
	for reg, value := range registers {
		binary.LittleEndian.PutUint32(config[reg:], value)
	}
	path := filepath.Join(t.TempDir(), "config")
	require.NoError(t, os.WriteFile(path, config, 0o600))
	return path
}

func TestAnotherCardIsRefused(t *testing.T) {
	_, err := openConfig(configWith(t, nil))
	require.ErrorContains(t, err, "not of efasim's PCI card")
}

func TestRegistersAreDecoded(t *testing.T) {
	c, err := openConfig(configWith(t, map[Register]uint32{RegSignature: Signature, RegPageShift: 21, RegPDs: 1, RegMRs: 2, RegAHs: 3, RegCQs: 4, RegQPs: 5}))
	require.NoError(t, err)
	defer c.Close()
	size, err := c.PageSize(9)
	require.NoError(t, err)
	require.Equal(t, 2<<20, size)
	objects, err := c.Objects()
	require.NoError(t, err)
	require.Equal(t, Objects{PDs: 1, MRs: 2, AHs: 3, CQs: 4, QPs: 5}, objects)
	require.ErrorContains(t, c.SetCommandTimeout(2*time.Second), "up to 1.5s")
}
