package parse

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"modernc.org/cc/v4"

	"github.com/efa-go/verbs/gen/internal/cdecl"
)

// macros returns the macros of the bound headers that expand to something, in order.
func (r *reader) macros() []*cc.Macro {
	all := slices.DeleteFunc(slices.Collect(maps.Values(r.ast.Macros)), func(m *cc.Macro) bool {
		_, bound := r.decl("", m.Name)
		return !bound || len(m.ReplacementList()) == 0
	})
	slices.SortFunc(all, func(a, b *cc.Macro) int {
		p, q := a.Name.Position(), b.Name.Position()
		return cmp.Or(cmp.Compare(q.Filename, p.Filename), cmp.Compare(p.Line, q.Line))
	})
	return all
}

func spell(tokens []cc.Token) string {
	words := make([]string, len(tokens))
	for i := range tokens {
		words[i] = tokens[i].SrcStr()
	}
	return compact(strings.Join(words, " "))
}

func (r *reader) readAliases() {
	for _, m := range r.macros() {
		if d, _ := r.decl(m.Name.SrcStr(), m.Name); d.Header == aliasHeader && len(m.ReplacementList()) == 1 {
			r.public[spell(m.ReplacementList())] = d.Name
		}
	}
}

func (r *reader) readMacros() {
	declared := map[string]bool{}
	for _, e := range r.unit.Enums {
		for _, m := range e.Members {
			declared[m.Name] = true
		}
	}
	for _, m := range r.macros() {
		d, _ := r.decl(m.Name.SrcStr(), m.Name)
		if declared[d.Name] {
			continue
		}
		body := spell(m.ReplacementList())
		c, ok := constant(d, m.Value())
		if e, isEnumerator := r.enumerators[body]; isEnumerator {
			c.Value = e.Value
			c.Negative = e.Negative
			ok = true
		}
		switch {
		case ok && !m.IsFnLike:
			c.Pointer = m.Type().Kind() == cc.Ptr
			r.unit.Constants = append(r.unit.Constants, c)
		case r.public[body] != d.Name:
			r.unit.Macros = append(r.unit.Macros, cdecl.Macro{Decl: d, Fingerprint: fingerprint(body), Attribute: strings.HasPrefix(body, "__attribute__((")})
		}
	}
}
