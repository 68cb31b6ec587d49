package bind

import (
	"slices"
	"strings"

	"github.com/efa-go/verbs/gen/internal/api"
	"github.com/efa-go/verbs/gen/internal/cdecl"
	"github.com/efa-go/verbs/gen/internal/rules"
)

// classify applies a function's entry in Funcs. It asks for the entry if that is missing, does not
// suit the type of the result, or leaves out a pointer.
func (b *binder) classify(fn *api.Func) {
	c := fn.C
	rule, known := lookup(b, "Funcs", b.rules.Funcs, c.Name)
	pointers := b.pointersOf(c)
	for _, path := range strings.Fields(rule.Kept + " " + rule.Lent) {
		if !slices.ContainsFunc(pointers, func(p pointer) bool { return p.path == path }) {
			b.stale(Stale{"Funcs", c.Name, path, "is no pointer to the caller's memory among that function's arguments"})
		}
	}
	proposal, reasons := b.complete(rule, c, pointers)
	if !known {
		proposal.DataPath = proposal.Kept == "" && dataPathName.MatchString(c.Name)
	}
	if len(reasons) > 0 {
		b.ask(Question{At: c.Decl, Section: "Funcs", Key: c.Name, Proposal: proposal, Why: strings.Join(reasons, "; ")})
	}
	if rule.DataPath && rule.Kept != "" {
		b.fail(c.Decl, "C keeps %s, so its arguments cannot stay on the stack: remove DataPath under Funcs in gen/internal/rules", rule.Kept)
	}
	fn.Convention = proposal.Result
	fn.DataPath = proposal.DataPath
	for _, p := range pointers {
		if lists(proposal.Kept, p.path) {
			fn.Kept = append(fn.Kept, p.goPath)
			b.markKept(p)
		}
	}
}

func lists(list, word string) bool { return slices.Contains(strings.Fields(list), word) }

// complete fills what a rule lacks with guesses, and gives the reason for each.
func (b *binder) complete(rule rules.Func, c *cdecl.Func, pointers []pointer) (_ rules.Func, reasons []string) {
	if !suits(rule.Result, c.Result) {
		result, reason := b.guessResult(c)
		rule.Result = result
		reasons = append(reasons, reason)
	}
	var kept, lent []string
	for _, p := range pointers {
		isKept := lists(rule.Kept, p.path)
		if !isKept && !lists(rule.Lent, p.path) {
			guess, reason := guessKept(c, p)
			isKept = guess
			reasons = append(reasons, reason)
		}
		if isKept {
			kept = append(kept, p.path)
		} else {
			lent = append(lent, p.path)
		}
	}
	rule.Kept = strings.Join(kept, " ")
	rule.Lent = strings.Join(lent, " ")
	return rule, reasons
}

// suits reports whether a function that returns a t can follow a convention.
func suits(result rules.Result, t *cdecl.Type) bool {
	isPointer := t.Kind == cdecl.Pointer && !t.IsFuncPtr()
	isSigned := t.Kind == cdecl.Integer && t.Signed
	switch result {
	case rules.None:
		return t.Kind == cdecl.Void
	case rules.Status, rules.Code:
		return isSigned && t.Size == 4
	case rules.Count:
		return isSigned && t.Size >= 4
	case rules.Truth:
		return t.Kind == cdecl.Integer
	case rules.Value:
		return t.Kind != cdecl.Void && !isPointer
	case rules.Object, rules.View:
		return isPointer
	case rules.Text:
		return isPointer && t.Elem.Kind == cdecl.Char
	default:
		return false
	}
}
