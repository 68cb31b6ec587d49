package efa

import (
	"encoding/binary"
	"net/netip"
	"strings"
)

// GID is the address of a device (union ibv_gid). As text it is written like an
// IPv6 address.
type GID [16]byte

const opParseGID = "parse GID"

// ParseGID reads a GID in IPv6 notation, in either letter case and with any
// spaces around it.
func ParseGID(text string) (GID, error) {
	if len(text) > maxText {
		return GID{}, tooLong(opParseGID, len(text))
	}
	addr, err := netip.ParseAddr(strings.TrimSpace(text))
	if err != nil || !addr.Is6() || addr.Zone() != "" {
		return GID{}, invalid(opParseGID, "%.64q is not written like an IPv6 address, such as fe80::1:2:3:4", text)
	}
	return addr.As16(), nil
}

func (g GID) String() string { return netip.AddrFrom16(g).String() }

// SubnetPrefix returns the first eight bytes as a number.
func (g GID) SubnetPrefix() uint64 { return binary.BigEndian.Uint64(g[:8]) }

// InterfaceID returns the last eight bytes as a number.
func (g GID) InterfaceID() uint64 { return binary.BigEndian.Uint64(g[8:]) }

// MarshalText writes what String does.
func (g GID) MarshalText() ([]byte, error) { return []byte(g.String()), nil }

// UnmarshalText reads what [ParseGID] does, and leaves g alone if it cannot.
func (g *GID) UnmarshalText(text []byte) error {
	if len(text) > maxText {
		return tooLong(opParseGID, len(text))
	}
	parsed, err := ParseGID(string(text))
	if err != nil {
		return err
	}
	return store(opParseGID, g, parsed)
}
