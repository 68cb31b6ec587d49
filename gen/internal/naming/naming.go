// Package naming turns C names into Go names.
package naming

import (
	"go/token"
	"go/types"
	"slices"
	"strings"
	"unicode"
)

// spellings holds the words that are not simply capitalised.
var spellings = func() map[string]string {
	m := map[string]string{"efadv": "EFA", "ibv": ""}
	for word := range strings.FieldsSeq(`
		ABI AES AH AHN AV BMP CA CC CM CPU CQ CQE CVLAN DGID DLID DM DMA DMABuf DMAH DR ECE EE EEC EECN ESN ESP
		FCS FD FMR FW GCM GID GIDs Gbps GRE GRH GUID HCA HW HugeTLB IB IBDev IC ID IOVA IOVA2 IP IPD IPSec IPv4 IPv6 IV
		IWARP InfiniBand L2 LB LED LID LKey LL LMC MAC MC MKey MPLS MR MSS MTU MW NAK NDR NS NVRAM ODP OK PCI PD PH PKey
		PKeys PM PPS PSN QKey QP QPF QPN QPT QPTs RC RDD RDMA RKey RNIC RNR RQ RSS RT RTR RTS RWQ RX RoCE SG SGE SGEs SGID
		SL SLID SM SNMP SPI SQ SQD SQE SRD SRQ SRQN SW TCP TD TFC TM TOS TPH TS TSO TTL UC UD UDP USNIC VA VL VLAN VM
		VXLAN WC WQ WQE WQs WR WRs XDR XRC XRCD 2A 2B 2X`) {
		m[strings.ToLower(word)] = word
	}
	return m
}()

func words(c string) (out []string) {
	for word := range strings.FieldsFuncSeq(strings.ToLower(c), func(r rune) bool { return r == '_' }) {
		spelled, ok := spellings[word]
		if !ok {
			spelled = strings.ToUpper(word[:1]) + word[1:]
		}
		if spelled == "" {
			continue
		}
		if n := len(out); n > 0 && isNumber(out[n-1]) && isNumber(spelled) {
			spelled = "_" + spelled // 2_5 is not 25
		}
		out = append(out, spelled)
	}
	return out
}

func isNumber(word string) bool { return strings.TrimFunc(word, unicode.IsDigit) == "" }

// Exported returns the exported Go name for a C name: ibv_alloc_pd is AllocPD.
func Exported(c string) string { return strings.Join(words(c), "") }

// Unexported returns the unexported Go name for a C name: qp_num is qpNum.
func Unexported(c string) string {
	w := words(c)
	if len(w) > 0 {
		w[0] = strings.ToLower(w[0])
	}
	return strings.Join(w, "")
}

// Declared returns the Go name of a declaration, which is unexported if C marks
// it private with a leading underscore.
func Declared(c string) string {
	if strings.HasPrefix(c, "_") {
		return Unexported(c)
	}
	return Exported(c)
}

// locals are the names that the body of a generated call uses.
var locals = []string{"", "dl", "err", "fn", "ret", "unsafe"}

// Param returns a parameter's Go name, which shadows nothing that a call needs.
func Param(c string) string {
	switch name := Unexported(c); {
	case name == "type":
		return "typ"
	case name == "len":
		return "length"
	case token.IsKeyword(name), types.Universe.Lookup(name) != nil, slices.Contains(locals, name):
		return name + "Arg"
	default:
		return name
	}
}

// CommonPrefix returns the whole words, with their last underscore, that all
// the names start with. It leaves each name at least one word.
func CommonPrefix(names ...string) string {
	prefix := names[0]
	for {
		prefix = prefix[:strings.LastIndex(strings.TrimSuffix(prefix, "_"), "_")+1]
		if !slices.ContainsFunc(names, func(n string) bool { return !strings.HasPrefix(n, prefix) }) {
			return prefix
		}
	}
}
