package parse

import (
	"fmt"
	"slices"
	"strings"

	"modernc.org/cc/v4"

	"github.com/efa-go/verbs/gen/internal/cdecl"
)

// typeOf converts a type that the declaration at uses.
func (r *reader) typeOf(at cdecl.Decl, t cc.Type) *cdecl.Type {
	t = t.Undecay()
	out := &cdecl.Type{Size: t.Size(), Align: int64(t.Align()), Const: t.Attributes().IsConst()}
	var typedef string
	if d := t.Typedef(); d != nil {
		typedef = d.Name()
	}
	switch t := t.(type) {
	case *cc.PointerType:
		out.Kind = cdecl.Pointer
		out.Elem = r.typeOf(at, t.Elem())
	case *cc.ArrayType:
		out.Kind = cdecl.Array
		out.Elem = r.typeOf(at, t.Elem())
		out.Len = max(t.Len(), 0)
		out.Unsized = t.Len() < 0
	case *cc.FunctionType:
		out.Kind = cdecl.Function
		out.Elem = r.typeOf(at, t.Result())
		out.Params = r.params(at, t)
	case *cc.EnumType:
		tag := t.Tag()
		d, bound := r.decl(tag.SrcStr(), tag)
		out.Kind = cdecl.EnumRef
		out.Name = d.Name
		out.Signed = t.Min() < 0
		if members := t.Enumerators(); len(members) > 0 && r.enumerators[members[0].Token.SrcStr()].Name == "" {
			r.odd(at, "an enum defined in place")
		}
		if !bound || d.Name == "" {
			out.Kind = cdecl.Integer
			out.Name = ""
		}
	case aggregate:
		r.resolveRecord(at, t, typedef, out)
	default:
		out.Kind = r.scalarKind(at, t)
		out.Signed = cc.IsSignedInteger(t)
		out.BigEndian = strings.HasPrefix(typedef, "__be") || typedef == "in_port_t" || typedef == "in_addr_t"
		if typedef == "size_t" || typedef == "ssize_t" {
			out.Name = typedef
		}
	}
	return out
}

func (r *reader) scalarKind(at cdecl.Decl, t cc.Type) cdecl.Kind {
	switch {
	case t.Kind() == cc.Void:
		return cdecl.Void
	case t.Kind() == cc.Bool:
		return cdecl.Bool
	case t.Kind() == cc.Char:
		return cdecl.Char
	case !cc.IsIntegerType(t) || t.Size() > 8:
		r.odd(at, "the type "+t.String())
	}
	return cdecl.Integer
}

func (r *reader) resolveRecord(at cdecl.Decl, t aggregate, typedef string, out *cdecl.Type) {
	tag := t.Tag()
	d, bound := r.decl(tag.SrcStr(), tag)
	out.Kind = cdecl.RecordRef
	switch {
	case d.Name == "" && typedef != "":
		out.Kind = cdecl.Libc
		out.Name = typedef
	case d.Name == "":
		out.Record = &cdecl.Record{Decl: at, Borrowed: r.borrowed(strings.Split(at.Name, ".")[0])}
		r.readRecord(out.Record, t)
		out.Record.Name = ""
	case bound:
		out.Record = r.record(d)
	case r.borrowed(d.Name):
		out.Record = r.record(d)
		out.Record.Borrowed = true
		if out.Record.Opaque && !t.IsIncomplete() {
			r.readRecord(out.Record, t)
		}
	default:
		out.Kind = cdecl.Libc
		out.Name = "struct " + d.Name
	}
}

func (r *reader) borrowed(tag string) bool { return slices.Contains(r.rules.Borrowed, tag) }

func (r *reader) params(at cdecl.Decl, t *cc.FunctionType) (params []cdecl.Param) {
	if t.IsVariadic() {
		r.odd(at, "a variadic function")
	}
	for i, p := range t.Parameters() {
		if p.Type().Kind() == cc.Void {
			continue
		}
		param := cdecl.Param{Name: p.Name(), Type: r.typeOf(at, p.Type())}
		if param.Name == "" {
			param.Name = fmt.Sprint("arg", i)
		}
		if param.Type.Kind == cdecl.Array { // passed by address
			elem := param.Type
			if elem.Len == 0 {
				elem = elem.Elem
			}
			param.Type = &cdecl.Type{Kind: cdecl.Pointer, Elem: elem}
		}
		params = append(params, param)
	}
	return params
}
