package emit

import (
	"fmt"
	"go/token"
	"slices"
	"strings"

	"github.com/dave/jennifer/jen"

	"github.com/efa-go/verbs/gen/internal/api"
)

// structPrinter prints one struct and its methods.
type structPrinter struct {
	*jen.File
	p *api.Package
	s *api.Struct
}

func structs(f *jen.File, p *api.Package) {
	for _, s := range p.Structs {
		sp := structPrinter{f, p, s}
		sp.declaration()
		for _, field := range s.Fields {
			sp.conversions(field, "s."+field.Name)
		}
		for _, a := range s.Accessors {
			sp.accessor(a)
			sp.conversions(a.Field, "*s."+a.Name+"()")
		}
		for _, b := range s.BitFields {
			sp.bitField(b)
		}
		for _, a := range s.Arrays {
			sp.array(a)
		}
		sp.marshalJSON()
	}
}

func (sp structPrinter) declaration() {
	s := sp.s
	origin := fmt.Sprintf("is %s %s.", s.C.Keyword(), s.CPath)
	switch {
	case s.C.Opaque:
		origin = fmt.Sprintf("is struct %s, whose fields are the library's own.", s.CPath)
	case s.C.Name == "":
		origin = fmt.Sprintf("is the %s at %s.", s.C.Keyword(), s.CPath)
	}
	describedDoc(sp.File, s.Name, s.Description, origin, deprecation(sp.p, s.CPath))
	sp.Type().Id(s.Name).StructFunc(func(g *jen.Group) {
		g.Id("_").Qual("structs", "HostLayout")
		for _, field := range s.Fields {
			if notice := sp.deprecation(field); notice != "" {
				g.Comment(notice)
			}
			g.Id(field.Name).Add(goType(field.Type)).Comment(fieldComment(field))
		}
	})
}

func fieldComment(f api.Field) string {
	parts := []string{f.CName, f.Note}
	if f.Kept {
		parts = append(parts, "kept by C after the call")
	}
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), ", ")
}

func (sp structPrinter) deprecation(f api.Field) string {
	return deprecation(sp.p, sp.s.CPath+"."+f.CName)
}

// method starts a method that reaches a member, with its comment.
func (sp structPrinter) method(member api.Field, name, format string, args ...any) *jen.Statement {
	paragraphs(sp.File, name+" "+fmt.Sprintf(format, args...), sp.deprecation(member))
	return sp.Func().Params(jen.Id("s").Op("*").Id(sp.s.Name)).Id(name)
}

func addressOf(storage string) *jen.Statement {
	return jen.Qual("unsafe", "Pointer").Call(jen.Op("&").Id("s").Dot(storage))
}

func (sp structPrinter) accessor(a api.Accessor) {
	pointer := goType("*" + a.Type)
	address := addressOf(a.Storage)
	if a.Skip > 0 {
		address = jen.Qual("unsafe", "Add").Call(address, jen.Lit(int(a.Skip)))
	}
	sp.method(a.Field, a.Name, "points at the union's member %s.", fieldComment(a.Field)).Params().Add(pointer).Block(
		jen.Return(jen.Parens(pointer).Call(address)))
}

func (sp structPrinter) bitField(b api.BitField) {
	place := jen.List(addressOf(b.Storage), jen.Lit(int(b.Shift)), jen.Lit(int(b.Width)))
	read := jen.Qual(cfieldPath, "Uint").Call(place)
	v := jen.Id("v")
	switch {
	case b.Type == "bool":
		read = read.Op("!=").Lit(0)
		v = jen.Qual(dlPath, "Bool").Call(v)
	case b.Signed:
		read = jen.Id(b.Type).Call(jen.Qual(cfieldPath, "Int").Call(place))
	default:
		read = jen.Id(b.Type).Call(read)
	}
	sp.method(b.Field, b.Name, "returns the %d-bit field %s.", b.Width, b.CName).Params().Id(b.Type).Block(jen.Return(read))
	sp.method(b.Field, "Set"+b.Name, "stores v in the %d-bit field %s. As in C, higher bits are dropped.", b.Width, b.CName).
		Params(jen.Id("v").Id(b.Type)).Block(jen.Qual(cfieldPath, "Set").Call(place, jen.Uint64().Call(v)))
}

func (sp structPrinter) array(a api.Field) {
	sp.method(a, a.Name, "returns the first n elements of the flexible array %s. "+
		"They lie past the struct, so s must point into memory that is large enough for them.", a.CName).
		Params(jen.Id("n").Int()).Index().Add(goType(a.Type)).Block(
		jen.Return(jen.Qual(cfieldPath, "Array").Types(goType(a.Type)).Call(jen.Id("s"), jen.Lit(int(sp.s.Size-a.Offset)), jen.Id("n"))))
}

// conversions prints the methods that give a member, whose Go expression is value, in a handier form.
func (sp structPrinter) conversions(f api.Field, value string) {
	if f.AsString != "" {
		sp.method(f, f.AsString, "returns %s up to its first zero byte.", f.Name).Params().String().Block(
			jen.Return(jen.Id("cString").Call(jen.Id(strings.TrimPrefix(value, "*") + "[:]"))))
	}
	if f.HostOrder != "" {
		sp.method(f, f.HostOrder, "returns %s in the host's byte order.", f.Name).Params().Id(f.Type).Block(
			jen.Return(jen.Id("BigEndian").Call(jen.Id(value))))
		sp.method(f, "Set"+f.HostOrder, "sets %s from a value in the host's byte order.", f.Name).Params(jen.Id("v").Id(f.Type)).Block(
			jen.Id(value).Op("=").Id("BigEndian").Call(jen.Id("v")))
	}
}

// marshalJSON makes package json fail where it would leave data out.
func (sp structPrinter) marshalJSON() {
	s := sp.s
	refuse := func(why string) jen.Code { return jen.Return(jen.Nil(), jen.Id("errJSON").Call(jen.Lit(why))) }
	var body []jen.Code
	switch {
	case s.C.Opaque && token.IsExported(s.Name):
		doc(sp.File, "MarshalJSON fails, since the fields are the library's own.")
		body = append(body, refuse(s.Name+" is opaque"))
	case len(s.Arrays) > 0:
		doc(sp.File, "MarshalJSON fails, since the length of %s is not known.", s.Arrays[0].Name)
		body = append(body, refuse(s.Name+"."+s.Arrays[0].Name+" is a flexible array"))
	case len(s.Lists) > 0:
		var names []string
		for _, list := range s.Lists {
			condition := "s." + list.Pointer + " != nil"
			if list.Count != "" {
				condition += " && s." + list.Count + " > 1"
			}
			names = append(names, list.Pointer)
			body = append(body, jen.If(jen.Id(condition)).Block(refuse(s.Name+"."+list.Pointer+" points at an array")))
		}
		doc(sp.File, "MarshalJSON fails if %s points at an array, of which JSON would hold only the first element.", strings.Join(names, " or "))
		body = append(body, jen.Type().Id("plain").Id(s.Name), jen.Return(jen.Qual("encoding/json", "Marshal").Call(jen.Id("plain").Call(jen.Id("s")))))
	default:
		return
	}
	sp.Func().Params(jen.Id("s").Id(s.Name)).Id("MarshalJSON").Params().Params(jen.Index().Byte(), jen.Error()).Block(body...)
}
