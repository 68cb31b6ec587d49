package manifest

import (
	"strings"

	"github.com/efa-go/verbs/gen/internal/api"
)

// How a function's note starts, unless it is a symbol version.
const (
	callsPrefix = "calls "
	byHand      = "by hand"
)

// Target returns what [api.Func.Target] did when the entry was written.
func (e Entry) Target() string {
	if e.Kind != Extern && e.Kind != Inline || e.Note == byHand {
		return ""
	}
	target, _, _ := strings.Cut(strings.TrimPrefix(e.Note, callsPrefix), ",")
	return target
}

// MovesTo reports whether a call of target is another than the one that the entry's function
// makes. A slot stays the same when only its record is renamed.
func (e Entry) MovesTo(target string) bool {
	if target == "" || target == e.Target() {
		return false
	}
	oldRecord, oldSlot, wasSlot := strings.Cut(e.Target(), ".")
	record, slot, _ := strings.Cut(target, ".")
	renamed := e.Kind == Inline && wasSlot && slot == oldSlot && record != api.ExtendedContext && oldRecord != api.ExtendedContext
	return !renamed
}
