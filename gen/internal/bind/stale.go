package bind

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/efa-go/verbs/gen/internal/cdecl"
	"github.com/efa-go/verbs/gen/internal/rules"
)

// Stale is the error for a rule that the headers do not bear out.
type Stale struct {
	Section, Key string
	// Value is the part of the rule's value that is at fault. It is empty if the key is.
	Value   string
	Problem string
}

func (s Stale) Error() string {
	rule := fmt.Sprintf("%s[%q]", s.Section, s.Key)
	if s.Value == "" {
		return fmt.Sprintf("the rule %s %s: correct or remove it in gen/internal/rules", rule, s.Problem)
	}
	return fmt.Sprintf("the rule %s names %q, which %s: correct that value in gen/internal/rules", rule, s.Value, s.Problem)
}

// stale refuses a rule, unless the headers are older than the rules.
func (b *binder) stale(s Stale) {
	if b.unit.Major >= b.rules.Release {
		b.errs = append(b.errs, s)
	}
}

type ruleID struct{ section, key string }

// lookup reads a rule, and notes that it matched.
func lookup[V any](b *binder, section string, entries map[string]V, key string) (V, bool) {
	v, ok := entries[key]
	if ok {
		b.matched[ruleID{section, key}] = true
	}
	return v, ok
}

func sortedKeys[V any](entries map[string]V) []string { return slices.Sorted(maps.Keys(entries)) }

// checkRules refuses the rules whose keys matched nothing, and the values that no earlier step has checked.
func (b *binder) checkRules() {
	t := b.rules
	b.checkAppended()
	b.checkTyped()
	sections := map[string][]string{
		"Aliases":  sortedKeys(t.Aliases),
		"Appended": sortedKeys(t.Appended),
		"Enums":    sortedKeys(t.Enums),
		"Excluded": sortedKeys(t.Excluded),
		"Funcs":    sortedKeys(t.Funcs),
		"Hand":     sortedKeys(t.Hand),
		"Joined":   sortedKeys(t.Joined),
		"Libc":     sortedKeys(t.Libc),
		"Moved":    sortedKeys(t.Moved),
		"Renamed":  sortedKeys(t.Renamed),
		"Texts":    sortedKeys(t.Texts),
		"Topics":   sortedKeys(t.Descriptions()),
		"Typed":    sortedKeys(t.Typed),
		"Unused":   sortedKeys(t.Unused),
		"Versions": sortedKeys(t.Versions),
		"Wrapped":  sortedKeys(t.Wrapped),
	}
	for _, section := range sortedKeys(sections) {
		for _, key := range sections[section] {
			if !b.matched[ruleID{section, key}] {
				b.stale(Stale{Section: section, Key: key, Problem: b.whyUnmatched(key)})
			}
		}
	}
}

// whyUnmatched says which part of a key, such as "record.field", the headers lack.
func (b *binder) whyUnmatched(key string) string {
	const problem = "matches nothing in these headers"
	owner, _, isMember := strings.Cut(strings.TrimPrefix(key, "typeof "), ".")
	isFunc := slices.ContainsFunc(b.unit.Funcs, func(fn *cdecl.Func) bool { return fn.Name == owner })
	isPlainName := !strings.ContainsAny(owner, "*?[") && owner == strings.ToLower(owner)
	if isMember && isPlainName && !isFunc && b.record(owner) == nil && !strings.HasSuffix(key, ".h") {
		return problem + ", which have no " + owner
	}
	return problem
}

// record returns the record with a tag, or nil.
func (b *binder) record(tag string) *cdecl.Record {
	for _, r := range b.unit.Records {
		if r.Name == tag {
			return r
		}
	}
	return nil
}

// checkAppended holds each entry to its record, whether or not an inline still forwards to a slot of it.
func (b *binder) checkAppended() {
	for _, tag := range sortedKeys(b.rules.Appended) {
		r := b.record(tag)
		if r == nil {
			continue
		}
		stages, _ := lookup(b, "Appended", b.rules.Appended, tag)
		for _, stage := range stages {
			if fieldIndex(r, stage.Last) < 0 {
				b.stale(Stale{"Appended", tag, stage.Last, "is no field of that record"})
			}
		}
	}
}

// checkTyped blames the value of each entry whose key is right.
func (b *binder) checkTyped() {
	for _, pattern := range sortedKeys(b.misfits) {
		id := ruleID{"Typed", pattern}
		if b.matched[id] {
			continue
		}
		b.matched[id] = true
		target := b.rules.Typed[pattern]
		problem := "does not suit the C type of " + b.misfits[pattern]
		if b.enums[target] == nil && target != rules.Address && target != rules.Integer {
			problem = noSuchEnum
		}
		b.stale(Stale{"Typed", pattern, target, problem})
	}
}

const noSuchEnum = "is no enum of these headers"
