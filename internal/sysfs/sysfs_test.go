package sysfs

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	card = "0x1d0f 0xefa1"
	gpu  = "0x10de 0x2330"
)

// tree is a sysfs tree that a test builds.
type tree struct {
	Dir
	t *testing.T
}

func newTree(t *testing.T) tree { return tree{Dir(t.TempDir()), t} }

func (s tree) write(path, text string) {
	require.NoError(s.t, os.MkdirAll(filepath.Dir(s.join(path)), 0o700))
	require.NoError(s.t, os.WriteFile(s.join(path), []byte(text+"\n"), 0o600))
}

func (s tree) link(path, target string) {
	require.NoError(s.t, os.MkdirAll(filepath.Dir(s.join(path)), 0o700))
	relative, err := filepath.Rel(filepath.Dir(s.join(path)), s.join(target))
	require.NoError(s.t, err)
	require.NoError(s.t, os.Symlink(relative, s.join(path)))
}

// add makes a function at a path under devices/.
func (s tree) add(ids string, node int, format string, args ...any) {
	dir := "devices/" + fmt.Sprintf(format, args...)
	vendor, device, _ := strings.Cut(ids, " ")
	s.write(dir+"/vendor", vendor)
	s.write(dir+"/device", device)
	s.write(dir+"/class", "0x030200")
	s.write(dir+"/numa_node", fmt.Sprint(node))
	s.link("bus/pci/devices/"+filepath.Base(dir), dir)
}

// shares returns the cards of each of NVIDIA's functions, without their domain.
func (s tree) shares() map[string]string {
	functions, err := s.Functions()
	require.NoError(s.t, err)
	short := func(f Function) string { return strings.TrimPrefix(f.Address.String(), "0000:") }
	shares := map[string]string{}
	for _, f := range functions {
		if f.Vendor == 0x10de {
			var cards []string
			for _, c := range Share(f, functions) {
				cards = append(cards, short(c))
			}
			shares[short(f)] = strings.Join(cards, " ")
		}
	}
	return shares
}

func TestAddressesReadAsToolsPrintThem(t *testing.T) {
	for text, want := range map[string]string{
		"0000:b9:00.0": "0000:b9:00.0", "0000:B9:00.0": "0000:b9:00.0", "b9:1f.7": "0000:b9:1f.7",
		"00000000:B9:00.0": "0000:b9:00.0", "00000008:01:00.0": "0008:01:00.0", "10000:e1:00.0": "10000:e1:00.0",
	} {
		a, err := ParseAddress(text)
		require.NoError(t, err)
		require.Equal(t, want, a.String())
	}
	for _, text := range []string{"", "0", "b9:00", "b9:20.0", "b9:00.8", "100:00.0", "../b9:00.0", strings.Repeat(" ", 1<<20) + "b9:00.0"} {
		_, err := ParseAddress(text)
		require.ErrorContains(t, err, "is not a PCI address")
		require.Less(t, len(err.Error()), 200)
	}
}

func TestShares(t *testing.T) {
	const sw = "pci0000:40/0000:40:00.0/0000:41:00.0/"
	for name, c := range map[string]struct {
		build func(tree)
		want  map[string]string
	}{
		"GPUs under one switch split its cards": {func(s tree) {
			for i, ids := range []string{card, gpu, card, card, gpu, card, card} {
				s.add(ids, 0, sw+"0000:42:%02x.0/0000:5%d:00.0", i, i)
			}
			s.add(card, 0, "pci0000:40/0000:40:01.0")
		}, map[string]string{"51:00.0": "50:00.0 52:00.0", "54:00.0": "53:00.0 55:00.0 56:00.0"}},

		"too few cards are shared evenly": {func(s tree) {
			for i, ids := range []string{card, card, gpu, gpu, gpu, gpu} {
				s.add(ids, -1, "pci0000:00/0000:00:0%d.0", i)
			}
		}, map[string]string{"00:02.0": "00:00.0", "00:03.0": "00:00.0", "00:04.0": "00:01.0", "00:05.0": "00:01.0"}},

		"the NUMA node decides on a flat bus": {func(s tree) {
			for i, ids := range []string{card, card, gpu, gpu} {
				s.add(ids, []int{1, 0, 0, 1}[i], "pci0000:00/0000:00:0%d.0", i)
			}
		}, map[string]string{"00:02.0": "00:01.0", "00:03.0": "00:00.0"}},

		"a far GPU takes nothing from a near one, and crosses nodes if it must": {func(s tree) {
			s.add(card, 0, sw+"0000:42:00.0/0000:50:00.0")
			s.add(card, 0, sw+"0000:42:01.0/0000:51:00.0")
			s.add(gpu, 0, sw+"0000:42:02.0/0000:52:00.0")
			s.add(gpu, 0, "pci0000:60/0000:60:00.0")
			s.add(gpu, 1, "pci0000:80/0000:80:00.0")
			s.add(gpu, 1, "pci0000:90/0000:90:00.0")
		}, map[string]string{"52:00.0": "50:00.0 51:00.0", "60:00.0": "50:00.0 51:00.0", "80:00.0": "50:00.0", "90:00.0": "51:00.0"}},

		"a GPU with nearer cards does not compete for far ones": {func(s tree) {
			s.add(card, 0, sw+"0000:42:00.0/0000:50:00.0")
			s.add(gpu, 0, sw+"0000:42:02.0/0000:52:00.0")
			s.add(card, 0, "pci0000:20/0000:20:00.0")
			s.add(gpu, 0, "pci0000:60/0000:60:00.0")
		}, map[string]string{"52:00.0": "50:00.0", "60:00.0": "20:00.0 50:00.0"}},

		"only functions of one kind compete, and ENA is no card": {func(s tree) {
			for i, ids := range []string{card, card, gpu, "0x10de 0x22a3", "0x1d0f 0xec20"} {
				s.add(ids, 0, "pci0000:00/0000:00:0%d.0", i)
			}
		}, map[string]string{"00:02.0": "00:00.0 00:01.0", "00:03.0": "00:00.0 00:01.0"}},

		"root buses in domains, below a platform's folders": {func(s tree) {
			for _, domain := range []string{"ffff", "10000"} {
				s.add(card, 0, "platform/soc/pci%s:00/%[1]s:00:00.0", domain)
				s.add(gpu, 0, "platform/soc/pci%s:00/%[1]s:00:01.0", domain)
			}
		}, map[string]string{"ffff:00:01.0": "ffff:00:00.0", "10000:00:01.0": "10000:00:00.0"}},

		"no card": {func(s tree) { s.add(gpu, 0, "pci0000:00/0000:00:01.0") }, map[string]string{"00:01.0": ""}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTree(t)
			c.build(s)
			require.Equal(t, c.want, s.shares())
		})
	}
}

func TestARootBusIsNoBridge(t *testing.T) {
	s := newTree(t)
	s.add(card, 0, "pci0000:40/0000:40:00.0/0000:41:00.0")
	s.add(gpu, 0, "pci0000:40/0000:40:00.0/0000:41:01.0")
	s.add(gpu, 0, "pci0000:40/0000:40:01.0/0000:42:00.0")
	f, err := s.Functions()
	require.NoError(t, err)
	require.True(t, ShareBridge(f[0], f[1]))
	require.False(t, ShareBridge(f[0], f[2]))
}

func TestRDMADevices(t *testing.T) {
	s := newTree(t)
	none, err := s.RDMADevices()
	require.NoError(t, err)
	require.Empty(t, none)

	const dir = "devices/pci0000:40/0000:40:00.0/0000:41:00.0"
	s.add("0x1d0f 0xefb0", 1, "%s", strings.TrimPrefix(dir, "devices/"))
	s.write("bus/pci/drivers/efa/module/version", "2.15.0g")
	s.link(dir+"/driver", "bus/pci/drivers/efa")
	s.link("class/infiniband/efa_10/device", dir)
	s.write("class/infiniband/rxe0/node_type", "1: CA")
	devices, err := s.RDMADevices()
	require.NoError(t, err)
	require.Equal(t, []RDMADevice{{Name: "rxe0", NUMANode: -1}, {
		Name: "efa_10", NUMANode: 1, Driver: "efa", DriverVersion: "2.15.0g",
		PCI: &Function{0x410000, []string{"pci0000:40", "0000:40:00.0"}, 0x1d0f, 0xefb0, 0x0302, 1, "efa"},
	}}, devices)
	require.False(t, devices[0].IsEFA())
	require.True(t, devices[1].IsEFA(), "the driver vouches for a part that we have not seen")
}

func TestCounters(t *testing.T) {
	s := newTree(t)
	const dir = "class/infiniband/efa_0/"
	s.write(dir+"hw_counters/lifespan", "12")
	s.write(dir+"hw_counters/cmds_err", "0")
	s.write(dir+"ports/1/hw_counters/tx_bytes", "18446744073709551615")
	counters, err := s.Counters("efa_0")
	require.NoError(t, err)
	require.Equal(t, map[string]uint64{"cmds_err": 0, "tx_bytes": 1<<64 - 1}, counters)

	for _, name := range []string{"", ".", "..", "efa_1", "efa_0/ports", "../infiniband/efa_0", strings.Repeat("x", 1<<20)} {
		_, err := s.Counters(name)
		require.ErrorIs(t, err, ErrNoDevice)
	}
	s.write(dir+"hw_counters/rx_drops", "N/A")
	_, err = s.Counters("efa_0")
	require.ErrorContains(t, err, `rx_drops holds "N/A\n", which is not a count`)
}
