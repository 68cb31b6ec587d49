package emit

import (
	"fmt"

	"github.com/dave/jennifer/jen"

	"github.com/efa-go/verbs/gen/internal/api"
)

func aliases(f *jen.File, p *api.Package) {
	for _, a := range p.Aliases {
		doc(f, "%s %s (%s). It prints, and marshals to text, by name.", a.Name, a.Doc, cEnum(a.Enum))
		f.Type().Id(a.Name).Op("=").Qual(module, a.Enum.Name)
		doc(f, "The values of %s.", a.Name)
		f.Const().DefsFunc(func(g *jen.Group) {
			for _, m := range a.Members {
				for _, line := range wrap(fmt.Sprintf("%s %s It is %s.", m.Name, m.Doc, m.Of.C.Name)) {
					g.Comment(line)
				}
				if notice := deprecation(p, m.Of.C.Name); notice != "" {
					g.Comment("//")
					g.Comment(notice)
				}
				g.Id(m.Name).Id(a.Name).Op("=").Qual(module, m.Of.Name)
			}
		})
		if a.Enum.Flags {
			mask(f, a)
		}
	}
}

// mask prints all of an alias's flags as one constant, so that package efa need not list them by hand.
func mask(f *jen.File, a api.Alias) {
	all := jen.Id(a.Name).Call(jen.Lit(0))
	for _, m := range a.Members {
		all = all.Op("|").Line().Id(m.Name)
	}
	f.Line()
	f.Const().Id("all" + a.Name).Op("=").Add(all)
}
