package verbs

import (
	"fmt"
	"net/netip"
	"strings"
)

// maxGIDText is the length in bytes of the longest text that is read as a GID.
const maxGIDText = 128

// String returns the GID as an IPv6 address, such as "fe80::1".
func (g GID) String() string { return netip.AddrFrom16(*g.Raw()).String() }

// MarshalText returns what String does.
func (g GID) MarshalText() ([]byte, error) { return []byte(g.String()), nil }

// UnmarshalText reads an IPv6 address, in full as sysfs prints it or shortened. An IPv4
// address gives its mapped form, as on RoCE. On an error the GID is unchanged.
func (g *GID) UnmarshalText(text []byte) error {
	if len(text) > maxGIDText {
		return fmt.Errorf("%d bytes of text are not a GID: the limit is %d", len(text), maxGIDText)
	}
	addr, err := netip.ParseAddr(strings.TrimSpace(string(text)))
	if err != nil || addr.Zone() != "" {
		return fmt.Errorf("%.64q is not a GID: write an IPv6 address with no zone, such as fe80::1", text)
	}
	*g.Raw() = addr.As16()
	return nil
}
