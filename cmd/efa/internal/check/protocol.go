package check

import (
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/efa-go/verbs/cmd/efa/internal/size"
	"github.com/efa-go/verbs/efa"
)

const (
	// protocol changes when two versions of the command can no longer run together.
	protocol = 1

	maxMessage = 128 << 10
	// maxName and maxText bound another rank's names and error messages, in bytes.
	maxName = 255
	maxText = 400
)

// message goes as a line of JSON. A rank sends Hello, and rank 0 answers with Refusal or
// with Patience alone. Then each Assignment is answered with Outcomes, and Verdict ends
// the run. A rank that rank 0 gives up on gets Refusal.
type message struct {
	Protocol   int         `json:"efa_check"`
	Hello      *hello      `json:"hello,omitzero"`
	Refusal    string      `json:"refusal,omitzero"`
	Assignment *assignment `json:"assignment,omitzero"`
	Outcomes   []outcome   `json:"outcomes,omitzero"`
	Verdict    *Verdict    `json:"verdict,omitzero"`
	// Patience is how long rank 0's next message may take.
	Patience time.Duration `json:"patience_ns,omitzero"`
	// Interrupted takes the place of Outcomes.
	Interrupted bool `json:"interrupted,omitzero"`
}

type hello struct {
	Rank  int    `json:"rank"`
	Ranks int    `json:"ranks"`
	Job   string `json:"job"`
	Host  string `json:"host"`
	offer
}

// offer is what a rank has to be measured.
type offer struct {
	Cards []cardInfo `json:"cards"`
	// Error says why the rank cannot take part.
	Error string `json:"error,omitzero"`
	// Partners connect to Port, and show Key.
	Port uint16 `json:"port"`
	Key  uint64 `json:"key"`
}

type cardInfo struct {
	Name string `json:"name"`
	// Error says why the card cannot be opened.
	Error string `json:"error,omitzero"`
	// Caps is an efa.Caps as a number, which any version can read.
	Caps      uint32     `json:"caps"`
	SendBytes size.Bytes `json:"send_bytes"`
}

func (c cardInfo) caps() efa.Caps { return efa.Caps(c.Caps) }

// assignment is one rank's work in one round.
type assignment struct {
	Round   int     `json:"round"`
	Traffic Traffic `json:"traffic"`
	Tasks   []task  `json:"tasks"`
}

// task is one end of a pair.
type task struct {
	// Card is a position in the rank's offer.
	Card    int    `json:"card"`
	Partner cardID `json:"partner"`
	// First is set at the end that connects, which is the lower rank. It finds its partner
	// at Address, or without one in its own process.
	First   bool           `json:"first,omitzero"`
	Address netip.AddrPort `json:"address,omitzero"`
	Key     uint64         `json:"key,omitzero"`
}

// outcome is what one task measured before it ended.
type outcome struct {
	// Sent is the bandwidth from this card to its partner.
	Sent      Rate      `json:"sent,omitzero"`
	RoundTrip RoundTrip `json:"round_trip,omitzero"`
	Counters  Counters  `json:"counters,omitzero"`
	Error     string    `json:"error,omitzero"`
	// FromPartner is set if Error only repeats what the partner said.
	FromPartner bool `json:"from_partner,omitzero"`
	// Unfinished is set if Error is only that the round's time ran out.
	Unfinished bool `json:"unfinished,omitzero"`
}

// possible refuses figures that no card gives, and a success that lacks one.
func (o outcome) possible() bool {
	const fastest = 1e13
	return o.Sent >= 0 && o.Sent < fastest && o.RoundTrip.P50 >= 0 && o.RoundTrip.P99 >= o.RoundTrip.P50 &&
		(o.Error != "" || o.Sent > 0 && o.RoundTrip.P50 > 0)
}

// printable cuts another rank's text to about limit bytes, and writes as an escape
// whatever a terminal would act on.
func printable(text string, limit int) string {
	var b strings.Builder
	for _, r := range text {
		switch {
		case b.Len() >= limit:
			return b.String() + "..."
		case strconv.IsPrint(r):
			b.WriteRune(r)
		default:
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
