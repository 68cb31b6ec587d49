package emit

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dave/jennifer/jen"

	"github.com/efa-go/verbs/gen/internal/api"
	"github.com/efa-go/verbs/gen/internal/rules"
)

func calls(f *jen.File, p *api.Package) {
	for _, fn := range p.Funcs {
		if s := fn.Symbol; s != nil {
			f.Line()
			f.Var().Id(symbolVar(fn)).Op("=").Id("symbol").Values(
				jen.Id("library").Op(":").Id(s.Library), jen.Id("name").Op(":").Lit(fn.C.Name),
				jen.Id("version").Op(":").Lit(s.Version), jen.Id("since").Op(":").Lit(fn.Since))
		}
		describedDoc(f, fn.Name, fn.Description, origin(fn), keptWarning(fn), deprecation(p, fn.C.Name))
		if fn.TakesAddress() {
			f.Comment("//go:uintptrescapes")
		}
		f.Func().Id(fn.Name).ParamsFunc(func(g *jen.Group) {
			for _, p := range fn.Params {
				g.Id(p.Name).Add(goType(p.Type))
			}
		}).Add(results(fn)).BlockFunc(func(g *jen.Group) { body(g, fn) })
	}
}

func symbolVar(fn *api.Func) string { return "sym" + strings.ToUpper(fn.Name[:1]) + fn.Name[1:] }

// origin says what the function is in C, as a sentence with no subject.
func origin(fn *api.Func) string {
	text := "is the inline " + fn.Verb()
	switch {
	case fn.Symbol != nil:
		text = fmt.Sprintf("calls %s (%s, from rdma-core %d).", fn.C.Name, fn.Symbol.Version, fn.Since)
	case fn.Extern != nil && fn.Extern.Symbol != nil:
		text += fmt.Sprintf(", which calls %s (%s, from rdma-core %d).", fn.Extern.C.Name, fn.Extern.Symbol.Version, fn.Extern.Since)
	case fn.Slot != nil && fn.Since > 0:
		text += fmt.Sprintf(", which calls the slot %s (from rdma-core %d).", fn.Slot.CName, fn.Since)
	case fn.Slot != nil:
		text += fmt.Sprintf(", which calls the slot %s.", fn.Slot.CName)
	default:
		text += "."
	}
	for _, p := range fn.Params {
		if p.BigEndian {
			text += fmt.Sprintf(" The argument %s is big-endian: see [BigEndian].", p.Name)
		}
	}
	if fn.C.Result.BigEndian {
		text += " The result is big-endian: see [BigEndian]."
	}
	return text
}

func results(fn *api.Func) jen.Code {
	switch {
	case fn.Pure:
		return goType(fn.Result)
	case fn.Result == "":
		return jen.Error()
	default:
		return jen.Params(goType(fn.Result), jen.Error())
	}
}

func body(g *jen.Group, fn *api.Func) {
	guard(g, fn)
	switch {
	case fn.Hand != "":
		g.Return(jen.Id(fn.Hand).CallFunc(func(g *jen.Group) {
			for _, arg := range fn.Args {
				g.Id(arg.Name)
			}
		}))
	case fn.Extern != nil:
		g.Return(jen.Id(fn.Extern.Name).CallFunc(func(g *jen.Group) {
			for i, arg := range fn.Args {
				g.Add(convert(arg, fn.Extern.Params[i].Type))
			}
		}))
	default:
		g.List(jen.Id("fn"), jen.Err()).Op(":=").Add(address(fn))
		g.If(jen.Err().Op("!=").Nil()).Block(failure(fn, jen.Err()))
		if fn.DataPath {
			escapeStored(g, fn)
		}
		if fn.Wrapper == "" {
			finish(g, fn, callC(fn))
			return
		}
		call := jen.Func().Params().Add(results(fn)).BlockFunc(func(g *jen.Group) { finish(g, fn, callC(fn)) })
		g.Return(jen.Id(fn.Wrapper).Call(jen.Id(fn.Params[0].Name), call))
	}
}

// callC is the call of the function at fn.
func callC(fn *api.Func) jen.Code {
	caller := "Call"
	args := []jen.Code{jen.Id("fn")}
	if fn.DataPath {
		caller = "CallNoEscape"
	}
	for _, arg := range fn.Args {
		switch {
		case !fn.DataPath:
			args = append(args, convert(arg, "uintptr"))
		case !arg.SizeOf && (arg.Type == "unsafe.Pointer" || strings.HasPrefix(arg.Type, "*")):
			args = append(args, jen.Qual(dlPath, "Pointer").Call(convert(arg, "unsafe.Pointer")))
		default:
			args = append(args, jen.Qual(dlPath, "Word").Call(convert(arg, "uintptr")))
		}
	}
	return jen.Qual(dlPath, caller).Call(args...)
}

// escapeStored keeps off the stack each argument that C can store through
// another, as ibv_post_send stores wr in *bad_wr.
func escapeStored(g *jen.Group, fn *api.Func) {
	for _, arg := range fn.Args {
		if strings.HasPrefix(arg.Type, "*") && slices.ContainsFunc(fn.Params, func(p api.Param) bool { return p.Type == "*"+arg.Type }) {
			g.Qual(dlPath, "Escape").Call(convert(arg, "unsafe.Pointer"))
		}
	}
}

func guard(g *jen.Group, fn *api.Func) {
	if len(fn.Guard) > 0 {
		g.If(jen.Id(strings.Join(fn.Guard, " == nil || ")).Op("==").Nil()).Block(
			failure(fn, jen.Id("errNil").Call(jen.Lit(fn.Verb()), jen.Lit(fn.Guard[0]))))
	}
}

func failure(fn *api.Func, err jen.Code) jen.Code {
	switch {
	case fn.Result == "":
		return jen.Return(err)
	case fn.Result == "string":
		return jen.Return(jen.Lit(""), err)
	case fn.Result == "bool":
		return jen.Return(jen.False(), err)
	case fn.Convention == rules.Object, fn.Convention == rules.View:
		return jen.Return(jen.Nil(), err)
	default:
		return jen.Return(jen.Lit(0), err)
	}
}

// address finds the C function to call.
func address(fn *api.Func) jen.Code {
	slot, name := fn.Slot, jen.Lit(fn.Verb())
	switch {
	case slot == nil:
		return jen.Id(symbolVar(fn)).Dot("address").Call()
	case slot.Extended:
		return jen.Id("extendedSlot").Call(name, jen.Id(slot.Owner),
			jen.Qual("unsafe", "Offsetof").Call(jen.Id("VerbsContext").Values().Dot(slot.Field)))
	case fn.Since > 0:
		return jen.Id(slot.Owner).Dot(slot.Field).Dot("addressSince").Call(name, jen.Lit(fn.Since))
	default:
		return jen.Id(slot.Owner).Dot(slot.Field).Dot("address").Call(name)
	}
}

// convert passes an argument as another type.
func convert(arg api.Arg, to string) jen.Code {
	value, from := jen.Id(arg.Name), arg.Type
	switch {
	case arg.SizeOf:
		value = jen.Qual("unsafe", "Sizeof").Call(jen.Op("*").Id(arg.Name))
		from = "uintptr"
	case from == to:
	case from == "bool":
		value = jen.Qual(dlPath, "Bool").Call(value)
		from = "uintptr"
	case strings.HasPrefix(from, "*"):
		value = jen.Qual("unsafe", "Pointer").Call(value)
		from = "unsafe.Pointer"
	}
	switch {
	case from == to:
		return value
	case strings.HasPrefix(to, "*"):
		return jen.Parens(goType(to)).Call(value)
	default:
		return goType(to).Call(value)
	}
}

// finish makes the call and returns its outcome, through result.go.
func finish(g *jen.Group, fn *api.Func, call jen.Code) {
	switch reader := resultReaders[fn.Convention]; {
	case fn.Convention == rules.None:
		g.List(jen.Id("_"), jen.Id("_")).Op("=").Add(call)
		g.Return(jen.Nil())
	case reader == "":
		g.List(jen.Id("ret"), jen.Id("_")).Op(":=").Add(call)
		g.Return(plainValue(fn), jen.Nil())
	case fn.Convention == rules.Count && fn.C.Result.Size == 8:
		g.Return(jen.Id("toSize").Call(call))
	case fn.Result == "unsafe.Pointer":
		g.Return(jen.Id("toMemory").Call(call))
	case fn.Convention == rules.Object, fn.Convention == rules.View, fn.Convention == rules.Code:
		g.Return(jen.Id(reader).Types(goType(strings.TrimPrefix(fn.Result, "*"))).Call(call))
	default:
		g.Return(jen.Id(reader).Call(call))
	}
}

var resultReaders = map[rules.Result]string{
	rules.Status: "toStatus", rules.Count: "toCount", rules.Code: "toCode",
	rules.Object: "toObject", rules.View: "toView", rules.Text: "toString",
}

func plainValue(fn *api.Func) jen.Code {
	if fn.Result == "bool" {
		return jen.Id(api.Integer(fn.C.Result.Size, false)).Call(jen.Id("ret")).Op("!=").Lit(0)
	}
	return jen.Id(fn.Result).Call(jen.Id("ret"))
}
