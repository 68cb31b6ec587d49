package bind

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/efa-go/verbs/gen/internal/cdecl"
	"github.com/efa-go/verbs/gen/internal/rules"
)

// Question is a rule that the headers cannot supply, with the likely answer.
type Question struct {
	At cdecl.Decl
	// Section is a field of [rules.Table], and Key an entry in it. Member, if set, is
	// an entry in that alias's Values.
	Section, Key, Member string
	Proposal             any
	Why                  string // what speaks for the proposal, or what the other answers are
}

// Questions is the error of a run that needs more rules.
type Questions []Question

// instructions says what each section asks.
var instructions = map[string]string{
	"Aliases":  "aliases.go. Users of package efa see only the enums and members that have a sentence there.",
	"Appended": "table.go. Give the first release that has each slot, or 0 if it is as old as its record. Older libraries keep private data in its place.",
	"Enums":    "table.go. Give each anonymous enum a tag, from which its Go name comes, and the prefix that later members will share too.",
	"Funcs":    "funcs.go. Say what each result means, which pointers C keeps after the call, and whether the call is on the data path.",
	"Joined":   "table.go. If a constant is a value of an enum, give that enum's tag.",
	"Moved":    "table.go. These calls would now fail on earlier releases.",
	"Topics":   "topics_*.go. Complete a sentence that starts with the Go name, in your own words, under the manual page's file.",
	"Typed":    "typed.go. If an enum names the values of an integer, give that enum's tag.",
	"Unused":   "typed.go. Nothing has these enums as its type. Find the integer that takes their values, and list it under Typed. Only if there is none, add the line.",
	"Versions": "table.go. Give the first release that has each symbol version, from rdma-core's debian/*.symbols.",
}

// Error lists the lines to add, by section.
func (qs Questions) Error() string {
	var out strings.Builder
	fmt.Fprintf(&out, "gen/internal/rules lacks %d of its entries. Each line below is a guess: check it against the manual page, and add it.", len(qs))
	section := ""
	for _, q := range slices.SortedStableFunc(slices.Values(qs), func(a, b Question) int { return cmp.Compare(a.Section, b.Section) }) {
		if q.Section != section {
			section = q.Section
			fmt.Fprintf(&out, "\n\n%s, in %s", section, instructions[section])
		}
		fmt.Fprintf(&out, "\n\t%s // %s:%d", q.Line(), q.At.Header, q.At.Line)
		if q.Why != "" {
			out.WriteString(": " + q.Why)
		}
	}
	return out.String()
}

// Line returns the proposal as a line of Go.
func (q Question) Line() string {
	return fmt.Sprintf("%q: %s,", cmp.Or(q.Member, q.Key), rules.Literal(q.Proposal))
}

// ask notes a question. It replaces an earlier one about the same rule.
func (b *binder) ask(q Question) {
	b.questions = slices.DeleteFunc(b.questions, func(old Question) bool {
		return old.Section == q.Section && old.Key == q.Key && old.Member == q.Member
	})
	b.questions = append(b.questions, q)
}
