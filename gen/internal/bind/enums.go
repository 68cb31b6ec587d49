package bind

import (
	"cmp"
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
		if rule := b.enumRule(e); rule.Loose {
			loose = append(loose, e.Members...)
		} else if !b.excluded(e.Decl) {
			b.bindEnum(e, rule)
		}
	}
	for i, c := range slices.Concat(loose, b.unit.Constants) {
		if !b.excluded(c.Decl) {
			b.bindLoose(c, i >= len(loose))
		}
	}
}

// enumRule returns the enum's rule, with the defaults filled in.
func (b *binder) enumRule(e *cdecl.Enum) rules.Enum {
	for _, rule := range b.rules.Enums {
		if e.Name != "" && e.Name == rule.Tag || e.Name == "" && strings.HasPrefix(e.Members[0].Name, rule.Prefix) && !b.declared(rule.Tag) {
			b.matched[ruleID("Enums", rule.Prefix)] = true
			return rule
		}
	}
	var names []string
	for _, m := range e.Members {
		names = append(names, m.Name)
	}
	if len(names) == 1 && e.Name != "" { // a lone member shares its prefix with the tag
		names = append(names, strings.ToUpper(e.Name)+"_")
	}
	prefix := naming.CommonPrefix(names...)
	tag := cmp.Or(e.Name, strings.ToLower(prefix)+"enum")
	return rules.Enum{Tag: tag, Prefix: prefix}
}

// declared reports whether the headers have an enum with this tag.
func (b *binder) declared(tag string) bool {
	return tag != "" && slices.ContainsFunc(b.unit.Enums, func(e *cdecl.Enum) bool { return e.Name == tag })
}

func (b *binder) bindEnum(c *cdecl.Enum, rule rules.Enum) {
	d := c.Decl
	d.Name = rule.Tag
	e := &api.Enum{Name: b.claim(d, naming.Exported(rule.Tag)), C: c, Prefix: rule.Prefix, Size: c.Size}
	shifted := 0
	for _, m := range c.Members {
		if b.excluded(m.Decl) {
			continue
		}
		name := naming.Declared(m.Name)
		if rest, ok := strings.CutPrefix(m.Name, rule.Prefix); ok && rule.GoPrefix != "" {
			name = rule.GoPrefix + naming.Exported(rest)
		}
		b.addMember(e, api.Constant{Name: b.claim(m.Decl, name), C: m})
		if m.Shifted {
			shifted++
		}
	}
	e.Flags = 2*shifted > len(c.Members)
	b.enums[rule.Tag] = e
	b.pkg.Enums = append(b.pkg.Enums, e)
}

func (b *binder) addMember(e *api.Enum, c api.Constant) {
	var ok bool
	c.Text, ok = lookup(b, "Texts", b.rules.Texts, c.C.Name)
	if !ok {
		c.Text = strings.TrimPrefix(strings.TrimPrefix(c.C.Name, e.Prefix), "IBV_")
	}
	e.Signed = e.Signed || c.C.Negative
	e.Members = append(e.Members, c)
}

func (b *binder) bindLoose(c cdecl.Constant, macro bool) {
	bound := api.Constant{Name: b.claim(c.Decl, naming.Declared(c.Name)), C: c, Macro: macro}
	if tag := b.rules.Joined[c.Name]; b.enums[tag] != nil {
		b.matched[ruleID("Joined", c.Name)] = true
		b.addMember(b.enums[tag], bound)
		return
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
