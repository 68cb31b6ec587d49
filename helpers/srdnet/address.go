package srdnet

import (
	"encoding/hex"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"

	"github.com/efa-go/verbs/efa"
)

const networkName = "srd"

// endpointID identifies an Endpoint. No earlier or later one has the same.
type endpointID struct {
	gid      efa.GID
	qpn      uint32
	instance uint64 // random, since a device reuses QP numbers
}

// qkey clears the top bit, since only a privileged process may use a qkey that has it.
func (id endpointID) qkey() uint32 { return uint32(id.instance) &^ (1 << 31) }

// addr is a net.Addr. The URL port selects nothing: it only tells an Endpoint's dialed
// connections apart, for programs that keep a table by RemoteAddr.
type addr struct {
	endpointID
	urlPort uint16
}

const listenerURLPort = 1

func (addr) Network() string { return networkName }

func (a addr) String() string {
	return fmt.Sprintf("%x-%x-%016x.srd:%d", a.gid[:], a.qpn, a.instance, a.urlPort)
}

const maxAddressText = 256

var addressPattern = regexp.MustCompile(`^([0-9a-f]{32})-([0-9a-f]{1,6})-([0-9a-f]{16})\.srd(?::[0-9]{1,5})?$`)

// parseAddress reads what addr.String writes, in either letter case, with spaces around it,
// and with or without the URL port.
func parseAddress(text string) (id endpointID, err error) {
	var parts []string
	if len(text) <= maxAddressText {
		parts = addressPattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	}
	if parts == nil {
		return id, &net.AddrError{Addr: fmt.Sprintf("%.80q", text),
			Err: "not of the form GID-QPN-INSTANCE.srd:PORT; pass the text of the listener's Addr"}
	}
	// The pattern admits nothing that these refuse.
	_, _ = hex.Decode(id.gid[:], []byte(parts[1]))
	qpn, _ := strconv.ParseUint(parts[2], 16, 32)
	id.qpn = uint32(qpn)
	id.instance, _ = strconv.ParseUint(parts[3], 16, 64)
	return id, nil
}

func checkNetwork(name string) error {
	if len(name) <= maxAddressText {
		switch strings.ToLower(strings.TrimSpace(name)) {
		case networkName, "tcp":
			return nil
		}
	}
	return net.UnknownNetworkError(fmt.Sprintf(`%.32q; use "srd" or "tcp"`, name))
}
