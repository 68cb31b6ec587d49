package bind

import (
	"errors"
	"slices"
	"strings"

	"github.com/efa-go/verbs/gen/internal/api"
	"github.com/efa-go/verbs/gen/internal/cdecl"
	"github.com/efa-go/verbs/gen/internal/handwritten"
	"github.com/efa-go/verbs/gen/internal/manifest"
	"github.com/efa-go/verbs/gen/internal/rules"
)

const adviceExclude = "list it under Excluded in gen/internal/rules"

type binder struct {
	unit      *cdecl.Unit
	rules     *rules.Table
	hand      handwritten.Names
	pkg       *api.Package
	before    map[string]manifest.Entry // the last run's, unless that was on a later release
	enums     map[string]*api.Enum      // by tag
	widths    map[*api.Enum]string      // the field that fixed an enum's size
	used      map[*api.Enum]bool        // the enums that are the type of something
	owners    map[string]string         // from a Go name to the C name that took it
	objects   map[*cdecl.Record]bool    // the records that the library allocates
	matched   map[ruleID]bool           // the rules that applied
	misfits   map[string]string         // from a pattern of Typed to a name that it matched, and could not type
	errs      []error
	questions Questions
}

// Package binds every declaration of the unit. The error lists all that it could not, each
// [Stale] rule, and its [Questions]. before is the manifest of the last run, if there was one.
func Package(unit *cdecl.Unit, table *rules.Table, hand handwritten.Names, before manifest.Manifest) (*api.Package, error) {
	b := &binder{
		unit: unit, rules: table, hand: hand, errs: slices.Clone(unit.Problems), pkg: &api.Package{C: unit},
		enums:   map[string]*api.Enum{},
		widths:  map[*api.Enum]string{},
		used:    map[*api.Enum]bool{},
		owners:  map[string]string{"GeneratedRelease": "the generator"},
		objects: objectRecords(unit),
		matched: map[ruleID]bool{},
		misfits: map[string]string{},
	}
	if before.Major() <= unit.Major {
		b.before = before.ByKey()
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
	b.checkEnumUses()
	b.bindAliases()
	b.bindDescriptions()
	b.checkRules()
	if len(b.questions) > 0 {
		b.errs = append(b.errs, b.questions)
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
