package emit

import (
	"fmt"

	"github.com/dave/jennifer/jen"

	"github.com/efa-go/verbs/gen/internal/api"
)

func enums(f *jen.File, p *api.Package) {
	doc(f, "GeneratedRelease is the release of rdma-core whose headers this package was generated from.")
	f.Var().Id("GeneratedRelease").Op("=").Id("Release").Values(jen.Dict{
		jen.Id("Major"): jen.Lit(p.C.Major), jen.Id("Minor"): jen.Lit(p.C.Minor),
	})
	for _, c := range p.Constants {
		paragraphs(f, c.Name+" is "+c.C.Name+".", deprecation(p, c.C.Name))
		f.Const().Id(c.Name).Op("=").Id(c.Literal(c.C.Value > 0xfff))
	}
	for _, e := range p.Enums {
		enumType(f, p, e)
		enumText(f, e)
	}
}

// cEnum says which C enum e is.
func cEnum(e *api.Enum) string {
	if e.C.Name == "" {
		return fmt.Sprintf("the anonymous enum of %s*", e.Prefix)
	}
	return "enum " + e.C.Name
}

func enumType(f *jen.File, p *api.Package, e *api.Enum) {
	what := cEnum(e)
	if e.Flags {
		what = "a set of flags from " + what
	}
	paragraphs(f, e.Name+" is "+what+".", deprecation(p, e.C.Name))
	f.Type().Id(e.Name).Id(api.Integer(e.Size, e.Signed))
	doc(f, "The values of %s.", e.Name)
	f.Const().DefsFunc(func(g *jen.Group) {
		for _, m := range e.Members {
			if notice := deprecation(p, m.C.Name); notice != "" {
				g.Comment(notice)
			}
			g.Id(m.Name).Id(e.Name).Op("=").Id(m.Literal(e.Flags)).Comment(m.C.Name)
		}
	})
}

func enumText(f *jen.File, e *api.Enum) {
	table := "namesOf" + e.Name
	kind := "Values"
	form := "the value's name, or its number if it has none"
	if e.Flags {
		kind = "Flags"
		form = "the flags' names joined by |, and any others as a number"
	}
	f.Line()
	f.Var().Id(table).Op("=").Qual(enumtextPath, kind).Types(jen.Id(e.Name)).ValuesFunc(func(g *jen.Group) {
		for _, m := range e.Members {
			g.Line().Values(jen.Id("Value").Op(":").Id(m.Name), jen.Id("Text").Op(":").Lit(m.Text))
		}
		g.Line()
	})
	v, bytes := jen.Id("v"), jen.Index().Byte()

	doc(f, "String returns %s.", form)
	f.Func().Params(jen.Id("v").Id(e.Name)).Id("String").Params().String().Block(
		jen.Return(jen.Id(table).Dot("Format").Call(v)))
	doc(f, "MarshalText returns what String does.")
	f.Func().Params(jen.Id("v").Id(e.Name)).Id("MarshalText").Params().Params(bytes, jen.Error()).Block(
		jen.Return(jen.Add(bytes).Call(jen.Id("v").Dot("String").Call()), jen.Nil()))
	doc(f, "UnmarshalText reads what String returns, in either letter case.")
	f.Func().Params(jen.Id("v").Op("*").Id(e.Name)).Id("UnmarshalText").Params(jen.Id("text").Add(bytes)).Error().Block(
		jen.Return(jen.Id(table).Dot("Parse").Call(v, jen.Id("text"))))
}
