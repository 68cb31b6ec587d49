package check

import (
	"strings"

	"github.com/efa-go/verbs/cmd/efa/internal/crew"
	"github.com/efa-go/verbs/cmd/efa/internal/perf"
	"github.com/efa-go/verbs/cmd/efa/internal/size"
	"github.com/efa-go/verbs/efa"
)

// maxName and maxText bound another rank's names and error messages, in bytes.
const (
	maxName = 255
	maxText = 400
)

// hello is a rank's first message. It then answers each request, until it gets an ending.
type hello struct {
	Host string `json:"host"`
	offer
}

// offer is what a rank has to be measured.
type offer struct {
	Cards []cardInfo `json:"cards"`
	// Type is the same for hosts that should have the same cards.
	Type string `json:"type,omitzero"`
	// Expected is how many cards the rank's own flags ask for, or 0.
	Expected int `json:"expected,omitzero"`
	// Error says why the rank cannot take part.
	Error string `json:"error,omitzero"`
}

type cardInfo struct {
	Name string `json:"name"`
	// Place is the same for all ranks that have this card.
	Place string `json:"place,omitzero"`
	// Cards of one Kind and link rate should be equally fast.
	Kind     string  `json:"kind,omitzero"`
	LinkGbps float64 `json:"link_gbps,omitzero"`
	Emulated bool    `json:"emulated,omitzero"`
	// Error says why the card cannot be opened. The flags single out two of the causes.
	Error        string `json:"error,omitzero"`
	NoDriver     bool   `json:"no_driver,omitzero"`
	NoDeviceFile bool   `json:"no_device_file,omitzero"`
	// Caps is an efa.Caps as a number.
	Caps      uint32     `json:"caps"`
	SendBytes size.Bytes `json:"send_bytes"`
}

func (c cardInfo) caps() efa.Caps { return efa.Caps(c.Caps) }

// request is an order for the rank's worker. Without one, the rank closes its queue pairs and
// reads its counters.
type request struct {
	Order *perf.Order `json:"order,omitzero"`
}

type answer struct {
	Reply perf.Reply `json:"reply,omitzero"`
	// Counters has, for each card, the changes since the last reading.
	Counters []Counters `json:"counters,omitzero"`
}

func (r request) accepts(a answer, cards int) bool {
	if r.Order == nil {
		return len(a.Counters) == cards
	}
	return r.Order.Accepts(a.Reply)
}

// ending is the verdict, or why rank 0 has given the rank up.
type ending struct {
	Verdict Verdict `json:"verdict"`
	Refusal string  `json:"refusal,omitzero"`
}

func oneLine(text string) string {
	return crew.Printable(strings.ReplaceAll(text, "\n", "; "), maxText)
}
