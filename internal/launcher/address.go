package launcher

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

// DefaultPort is where rank 0 listens unless it is given a port.
const DefaultPort = "7472"

// Address is a TCP address. A part that was not given is empty.
type Address struct{ Host, Port string }

// hostName asks for a letter, so that a mistyped number is not taken for a name.
var hostName = regexp.MustCompile(`^([\w.-]{0,126}[A-Za-z][\w.-]{0,126})?$`)

// ParseAddress reads a host, a port or both. An IPv6 address needs brackets only before a port.
func ParseAddress(text string) (Address, error) {
	text = strings.TrimSpace(text)
	host, port, err := net.SplitHostPort(text)
	if strings.Trim(text, "-0123456789") == "" {
		port = text
	} else if err != nil {
		host = strings.TrimSuffix(strings.TrimPrefix(text, "["), "]")
	}
	_, notIP := netip.ParseAddr(host)
	_, notPort := strconv.ParseUint(cmp.Or(port, "0"), 10, 16)
	if host+port == "" || notPort != nil || notIP != nil && !hostName.MatchString(host) {
		return Address{}, errors.New("give a host, a port up to 65535 or both, as in node1, 10.0.0.1:7472 or [fd00::1]:7472")
	}
	return Address{host, port}, nil
}

// Or takes from other the parts that a lacks.
func (a Address) Or(other Address) Address {
	return Address{cmp.Or(a.Host, other.Host), cmp.Or(a.Port, other.Port)}
}

// String is the form that package net and ParseAddress read. It is empty for the zero Address.
func (a Address) String() string {
	if a == (Address{}) {
		return ""
	}
	return net.JoinHostPort(a.Host, a.Port)
}
