package emit

import (
	"slices"
	"strings"

	"github.com/dave/jennifer/jen"

	"github.com/efa-go/verbs/gen/internal/api"
)

func structs(f *jen.File, p *api.Package) {
	for _, s := range p.Structs {
		switch {
		case s.C.Opaque:
			doc(f, "%s is struct %s, whose fields are the library's own.", s.Name, s.CPath)
		case s.C.Name == "":
			doc(f, "%s is the %s at %s.", s.Name, s.C.Keyword(), s.CPath)
		default:
			doc(f, "%s is %s %s.", s.Name, s.C.Keyword(), s.CPath)
		}
		f.Type().Id(s.Name).StructFunc(func(g *jen.Group) {
			g.Id("_").Qual("structs", "HostLayout")
			for _, field := range s.Fields {
				g.Id(field.Name).Add(goType(field.Type)).Comment(describe(field))
			}
		})
		for _, a := range s.Accessors {
			accessor(f, s, a)
		}
	}
}

func describe(f api.Field) string {
	return strings.Join(slices.DeleteFunc([]string{f.CName, f.Note}, func(s string) bool { return s == "" }), ", ")
}

func accessor(f *jen.File, s *api.Struct, a api.Accessor) {
	pointer := goType("*" + a.Type)
	doc(f, "%s points at the union's member %s.", a.Name, describe(a.Field))
	f.Func().Params(jen.Id("u").Op("*").Id(s.Name)).Id(a.Name).Params().Add(pointer).Block(
		jen.Return(jen.Parens(pointer).Call(jen.Qual("unsafe", "Pointer").Call(jen.Op("&").Id("u").Dot(a.Storage)))))
}
