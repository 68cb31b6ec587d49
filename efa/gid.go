package efa

import (
	"encoding/binary"
	"net/netip"

	"github.com/efa-go/verbs/internal/gidtext"
)

// GID is the address of a device (union ibv_gid). As text it is written like an
// IPv6 address.
type GID [16]byte

const opParseGID = "parse GID"

// ParseGID reads a GID in IPv6 notation, in either letter case and with any
// spaces around it.
func ParseGID(text string) (GID, error) { return parseGID(text) }

func parseGID[Text string | []byte](text Text) (GID, error) {
	gid, err := gidtext.Parse(text)
	if err != nil {
		return GID{}, invalid(opParseGID, "%v", err)
	}
	return gid, nil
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
	parsed, err := parseGID(text)
	if err != nil {
		return err
	}
	return store(opParseGID, g, parsed)
}
