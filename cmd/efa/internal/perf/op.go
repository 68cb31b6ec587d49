package perf

import (
	"fmt"
	"strings"

	"github.com/efa-go/verbs/efa"
)

// Op is an operation, by the name that --op gives it.
type Op string

// The operations.
const (
	Send     Op = "send"
	SendImm  Op = "send-imm"
	Write    Op = "write"
	WriteImm Op = "write-imm"
	Read     Op = "read"
)

// Ops lists every operation.
var Ops = []Op{Send, SendImm, Write, WriteImm, Read}

type opTraits struct {
	flag   efa.SendOps
	caps   efa.Caps        // zero for a message
	access efa.AccessFlags // what the far end must grant
	imm    bool
}

var traits = map[Op]opTraits{
	Send:     {flag: efa.SendOpSend},
	SendImm:  {flag: efa.SendOpSendWithImm, imm: true},
	Write:    {flag: efa.SendOpRDMAWrite, caps: efa.CapRDMAWrite, access: efa.AccessRemoteWrite},
	WriteImm: {flag: efa.SendOpRDMAWriteWithImm, caps: efa.CapRDMAWrite, access: efa.AccessRemoteWrite, imm: true},
	Read:     {flag: efa.SendOpRDMARead, caps: efa.CapRDMARead, access: efa.AccessRemoteRead},
}

func (t opTraits) isRDMA() bool { return t.caps != 0 }

// arrives reports whether the operation uses up a receive, so that the far end sees it.
func (t opTraits) arrives() bool { return t.imm || !t.isRDMA() }

// ParseOp reads a name in either letter case, with _ or a space for the hyphen.
func ParseOp(text string) (Op, error) {
	words := strings.Fields(strings.NewReplacer("_", " ", "-", " ").Replace(strings.ToLower(text)))
	op := Op(strings.TrimPrefix(strings.Join(words, "-"), "rdma-"))
	if _, ok := traits[op]; !ok {
		return "", fmt.Errorf("there is no such operation; choose from %v", Ops)
	}
	return op, nil
}

// In reports whether a device with caps has op.
func (op Op) In(caps efa.Caps) bool { return caps&traits[op].caps == traits[op].caps }
