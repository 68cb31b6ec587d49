// Package gidtext parses a GID, for packages verbs and efa.
package gidtext

import (
	"fmt"
	"net/netip"
	"strings"
)

// maxText is more than any GID, with spaces around it.
const maxText = 1024

// Parse reads an IPv6 address with no zone, in either letter case and with any spaces around it.
func Parse[Text string | []byte](text Text) ([16]byte, error) {
	if len(text) > maxText {
		return [16]byte{}, fmt.Errorf("the text has %d bytes, so it is not a GID; the limit is %d", len(text), maxText)
	}
	addr, err := netip.ParseAddr(strings.TrimSpace(string(text)))
	switch {
	case err != nil || addr.Zone() != "":
		return [16]byte{}, fmt.Errorf("%.64q is not a GID; write an IPv6 address with no zone, such as fe80::1:2:3:4", text)
	case addr.Is4():
		return [16]byte{}, fmt.Errorf("%v is not a GID but an IPv4 address; give the device's in IPv6 notation, such as fe80::1:2:3:4, or on RoCE ::ffff:%[1]v", addr)
	}
	return addr.As16(), nil
}
