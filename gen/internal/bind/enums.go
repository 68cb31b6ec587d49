package bind

import (
	"cmp"
	"math/bits"
	"regexp"
	"slices"
	"strings"

	"github.com/efa-go/verbs/gen/internal/api"
	"github.com/efa-go/verbs/gen/internal/cdecl"
	"github.com/efa-go/verbs/gen/internal/naming"
	"github.com/efa-go/verbs/gen/internal/rules"
)

func (b *binder) bindEnums() {
	var loose []cdecl.Constant
	for _, e := range b.unit.Enums {
		tag, rule := b.enumRule(e)
		switch {
		case rule.Loose:
			loose = append(loose, e.Members...)
		case !b.excluded(e.Decl):
			b.bindEnum(e, tag, rule)
		}
	}
	for i, c := range slices.Concat(loose, b.unit.Constants) {
		if !b.excluded(c.Decl) {
			b.bindLoose(c, i >= len(loose))
		}
	}
}

// enumRule returns the enum's tag and its rule, with the defaults filled in.
func (b *binder) enumRule(e *cdecl.Enum) (string, rules.Enum) {
	var names []string
	for _, m := range e.Members {
		names = append(names, m.Name)
	}
	if e.Name == "" {
		return b.anonymousEnumRule(e, names)
	}
	rule, _ := lookup(b, "Enums", b.rules.Enums, e.Name)
	if !slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, rule.Prefix) }) {
		b.stale(Stale{"Enums", e.Name, rule.Prefix, "starts no member of that enum"})
	}
	if len(names) == 1 { // a lone member shares its prefix with the tag
		names = append(names, strings.ToUpper(e.Name)+"_")
	}
	rule.Prefix = cmp.Or(rule.Prefix, naming.CommonPrefix(names...))
	return e.Name, rule
}

func (b *binder) anonymousEnumRule(e *cdecl.Enum, names []string) (string, rules.Enum) {
	for _, tag := range sortedKeys(b.rules.Enums) {
		rule := b.rules.Enums[tag]
		if rule.Prefix != "" && strings.HasPrefix(names[0], rule.Prefix) && !b.declared(tag) {
			b.matched[ruleID{"Enums", tag}] = true
			return tag, rule
		}
	}
	rule := rules.Enum{Prefix: naming.CommonPrefix(names...)}
	tag := strings.ToLower(rule.Prefix) + "enum"
	b.ask(Question{At: e.Decl, Section: "Enums", Key: tag, Proposal: rule, Why: "it holds " + strings.Join(names, ", ")})
	return tag, rule
}

// declared reports whether the headers have an enum with this tag.
func (b *binder) declared(tag string) bool {
	return slices.ContainsFunc(b.unit.Enums, func(e *cdecl.Enum) bool { return e.Name == tag })
}

func (b *binder) bindEnum(c *cdecl.Enum, tag string, rule rules.Enum) {
	d := c.Decl
	d.Name = tag
	e := &api.Enum{Name: b.claim(d, naming.Exported(tag)), Tag: tag, C: c, Prefix: rule.Prefix, Size: c.Size}
	for _, m := range c.Members {
		if b.excluded(m.Decl) {
			continue
		}
		name := naming.Declared(m.Name)
		if rest, ok := strings.CutPrefix(m.Name, rule.Prefix); ok && rule.GoPrefix != "" {
			name = rule.GoPrefix + naming.Exported(rest)
		}
		b.addMember(e, api.Constant{Name: b.claim(m.Decl, name), C: m})
	}
	e.Flags = isFlags(tag, c.Members)
	b.enums[tag] = e
	b.pkg.Enums = append(b.pkg.Enums, e)
}

var flagsTag = regexp.MustCompile(`_(?:flags?\d?|mask|caps|hints?)$`)

// isFlags reports whether an enum is a set of flags: most members are written with <<, or none has
// two bits. As 0, 1 and 2 may as well be counting, those alone need the tag to say so.
func isFlags(tag string, members []cdecl.Constant) bool {
	shifted := 0
	singleBits := true
	var all uint64
	for _, m := range members {
		if m.Shifted {
			shifted++
		}
		if bits.OnesCount64(m.Value) > 1 {
			singleBits = false
		}
		all |= m.Value
	}
	return 2*shifted > len(members) || singleBits && (bits.OnesCount64(all) > 2 || flagsTag.MatchString(tag))
}

func (b *binder) addMember(e *api.Enum, c api.Constant) {
	text, _ := lookup(b, "Texts", b.rules.Texts, c.C.Name)
	c.Text = cmp.Or(text, strings.TrimPrefix(strings.TrimPrefix(c.C.Name, e.Prefix), "IBV_"))
	e.Signed = e.Signed || c.C.Negative
	e.Members = append(e.Members, c)
}

func (b *binder) bindLoose(c cdecl.Constant, macro bool) {
	bound := api.Constant{Name: b.claim(c.Decl, naming.Declared(c.Name)), C: c, Macro: macro}
	tag, ok := lookup(b, "Joined", b.rules.Joined, c.Name)
	switch {
	case b.enums[tag] != nil:
		b.addMember(b.enums[tag], bound)
		return
	case ok && tag != rules.Alone:
		b.stale(Stale{"Joined", c.Name, tag, noSuchEnum})
	case !ok && macro && !c.Pointer:
		b.ask(Question{At: c.Decl, Section: "Joined", Key: c.Name, Proposal: rules.Alone})
	}
	b.pkg.Constants = append(b.pkg.Constants, bound)
}

// fixWidth makes an enum as wide as a field that holds it.
func (b *binder) fixWidth(e *api.Enum, size int64, at cdecl.Decl) {
	if other, fixed := b.widths[e]; fixed && e.Size != size {
		b.fail(at, "it has %d bytes, but %s has %d and both hold %s: narrow the pattern under Typed in gen/internal/rules", size, other, e.Size, e.Name)
	}
	b.widths[e] = at.Name
	e.Size = size
}

// checkEnumWidths refuses the members that their type cannot hold.
func (b *binder) checkEnumWidths() {
	for _, e := range b.pkg.Enums {
		for _, m := range e.Members {
			if !m.C.Negative && m.C.Value>>(8*e.Size) != 0 {
				b.fail(m.C.Decl, "it does not fit the %d bytes of %s: correct Typed or Joined in gen/internal/rules", e.Size, e.Name)
			}
		}
	}
}

// checkEnumUses asks about each enum that nothing has as its type. Its values then go in a bare
// integer, whatever that is called.
func (b *binder) checkEnumUses() {
	for _, e := range b.pkg.Enums {
		unused, _ := lookup(b, "Unused", b.rules.Unused, e.Tag)
		switch {
		case unused && b.used[e]:
			b.stale(Stale{Section: "Unused", Key: e.Tag, Problem: "names an enum that is in use"})
		case !unused && !b.used[e] && b.unit.Major >= b.rules.Release:
			b.ask(Question{At: e.C.Decl, Section: "Unused", Key: e.Tag, Proposal: true})
		}
	}
}
