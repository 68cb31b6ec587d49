package verbs

import (
	"net/netip"

	"github.com/efa-go/verbs/internal/gidtext"
)

// String returns the GID as an IPv6 address, such as "fe80::1".
func (g GID) String() string { return netip.AddrFrom16(*g.Raw()).String() }

// MarshalText returns what String does. A struct that embeds a GID marshals as that address
// alone, so give the field a name.
func (g GID) MarshalText() ([]byte, error) { return []byte(g.String()), nil }

// UnmarshalText reads an IPv6 address, in full as sysfs prints it or shortened. On an
// error the GID is unchanged.
func (g *GID) UnmarshalText(text []byte) error {
	gid, err := gidtext.Parse(text)
	if err != nil {
		return err
	}
	*g.Raw() = gid
	return nil
}
