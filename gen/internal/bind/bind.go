// Package bind decides, from the C declarations and the rules, what Go to generate.
package bind

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/efa-go/verbs/gen/internal/api"
	"github.com/efa-go/verbs/gen/internal/cdecl"
	"github.com/efa-go/verbs/gen/internal/handwritten"
	"github.com/efa-go/verbs/gen/internal/rules"
)

const adviceExclude = "list it under Excluded in gen/internal/rules"

type binder struct {
	unit    *cdecl.Unit
	rules   *rules.Table
	hand    handwritten.Names
	pkg     *api.Package
	enums   map[string]*api.Enum // by tag
	widths  map[*api.Enum]string // the field that fixed an enum's size
	owners  map[string]string    // from a Go name to the C name that took it
	matched map[string]bool      // the rules that applied
	errs    []error
}

// Package binds every declaration of the unit. The error lists all that it could not.
func Package(unit *cdecl.Unit, table *rules.Table, hand handwritten.Names) (*api.Package, error) {
	b := &binder{
		unit: unit, rules: table, hand: hand, errs: slices.Clone(unit.Problems), pkg: &api.Package{C: unit},
		enums:   map[string]*api.Enum{},
		widths:  map[*api.Enum]string{},
		owners:  map[string]string{"GeneratedRelease": "the generator"},
		matched: map[string]bool{},
	}
	for name := range hand {
		b.owners[name] = "hand-written code"
	}
	for _, header := range unit.Headers {
		b.excluded(header)
	}
	b.refuseOddities()
	b.bindEnums()
	b.bindRecords()
	b.bindFuncs()
	b.bindMacros()
	b.checkEnumWidths()
	b.bindAliases()
	b.bindDescriptions()
	if unit.Major >= table.Release {
		b.checkRules()
	}
	return b.pkg, errors.Join(b.errs...)
}

// refuseOddities fails for what Go cannot express, unless it is excluded.
func (b *binder) refuseOddities() {
	for _, v := range b.unit.Variables {
		if !b.excluded(v) {
			b.fail(v, "a variable cannot be bound: %s", adviceExclude)
		}
	}
	for _, odd := range b.unit.Oddities {
		owner := odd.Decl
		owner.Name, _, _ = strings.Cut(odd.Name, ".")
		if !b.excluded(owner) {
			b.fail(odd.Decl, "%s cannot be bound: for %s, %s", odd.What, owner.Name, adviceExclude)
		}
	}
}

func (b *binder) fail(d cdecl.Decl, format string, args ...any) {
	b.errs = append(b.errs, d.Errorf(format, args...))
}

// renamed returns the derived Go name for a C name, unless a rule gives another.
func (b *binder) renamed(c, derived string) string {
	if name, ok := lookup(b, "Renamed", b.rules.Renamed, c); ok {
		return name
	}
	return derived
}

// claim reserves a package-level name.
func (b *binder) claim(d cdecl.Decl, derived string) string {
	name := b.renamed(d.Name, derived)
	b.reserve(d, name)
	return name
}

func (b *binder) reserve(d cdecl.Decl, name string) {
	if owner, taken := b.owners[name]; taken {
		b.fail(d, "its Go name %s is taken by %s: give one of them another under Renamed in gen/internal/rules", name, owner)
	}
	b.owners[name] = d.Name
}

func (b *binder) excluded(d cdecl.Decl) bool {
	reason, ok := lookup(b, "Excluded", b.rules.Excluded, d.Name)
	if ok && !b.pkg.Excludes(d.Name) {
		b.pkg.Excluded = append(b.pkg.Excluded, api.Exclusion{C: d, Reason: reason})
	}
	return ok
}

func ruleID(section, key string) string { return fmt.Sprintf("%s[%q]", section, key) }

// lookup reads a rule, and notes that it matched.
func lookup[V any](b *binder, section string, entries map[string]V, key string) (V, bool) {
	v, ok := entries[key]
	if ok {
		b.matched[ruleID(section, key)] = true
	}
	return v, ok
}

// listed reports whether a name matches one of a section's patterns, and notes that it did.
func (b *binder) listed(section string, patterns []string, name string) (found bool) {
	for _, pattern := range patterns {
		if ok, _ := path.Match(pattern, name); ok {
			b.matched[ruleID(section, pattern)] = true
			found = true
		}
	}
	return found
}

func patternIDs(section string, patterns []string) (ids []string) {
	for _, pattern := range patterns {
		ids = append(ids, ruleID(section, pattern))
	}
	return ids
}

func ruleIDs[V any](section string, entries map[string]V) (ids []string) {
	for key := range entries {
		ids = append(ids, ruleID(section, key))
	}
	return ids
}

// checkRules refuses the rules that matched nothing.
func (b *binder) checkRules() {
	t := b.rules
	ids := slices.Concat(
		ruleIDs("Excluded", t.Excluded), ruleIDs("Renamed", t.Renamed), ruleIDs("Joined", t.Joined),
		ruleIDs("Texts", t.Texts), ruleIDs("Typed", t.Typed), ruleIDs("Results", t.Results),
		ruleIDs("Hand", t.Hand), ruleIDs("Libc", t.Libc), ruleIDs("Versions", t.Versions),
		ruleIDs("Appended", t.Appended), aliasRuleIDs(t.Aliases), patternIDs("DataPath", t.DataPath),
		patternIDs("Kept", t.Kept), ruleIDs("Wrapped", t.Wrapped), ruleIDs("Topics", t.Descriptions()),
	)
	for _, e := range t.Enums {
		ids = append(ids, ruleID("Enums", e.Prefix))
	}
	slices.Sort(ids)
	for _, id := range ids {
		if !b.matched[id] {
			b.errs = append(b.errs, fmt.Errorf("the rule %s matches nothing in these headers: correct or remove it in gen/internal/rules", id))
		}
	}
}
