package sysfs

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLinkLimitIsTheLesserEndsAndIgnoresThePresentState(t *testing.T) {
	root := Dir(t.TempDir())
	port := root.join("devices", "pci0000:00", "0000:00:01.0")
	card := filepath.Join(port, "0000:01:00.0")
	require.NoError(t, os.MkdirAll(card, 0o700))
	require.NoError(t, os.MkdirAll(root.join("bus", "pci", "devices"), 0o700))
	require.NoError(t, os.Symlink(card, root.join("bus", "pci", "devices", "0000:01:00.0")))
	set := func(dir, file, text string) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, file), []byte(text+"\n"), 0o600))
	}
	address, err := ParseAddress("01:00.0")
	require.NoError(t, err)

	set(card, "max_link_speed", "Unknown")
	set(card, "max_link_width", "16")
	require.Empty(t, root.LinkLimit(address))
	set(card, "max_link_speed", "32.0 GT/s PCIe")
	set(card, "current_link_speed", "2.5 GT/s PCIe")
	require.Equal(t, "32 GT/s x16", root.LinkLimit(address))
	set(port, "max_link_speed", "16.0 GT/s PCIe")
	require.Equal(t, "16 GT/s x16", root.LinkLimit(address))
}
