package parse

import (
	"slices"
	"strings"

	"modernc.org/cc/v4"

	"github.com/efa-go/verbs/gen/internal/cdecl"
)

// readDeclarations walks the file scope in order.
func (r *reader) readDeclarations() {
	for tu := r.ast.TranslationUnit; tu != nil; tu = tu.TranslationUnit {
		switch ext := tu.ExternalDeclaration; {
		case ext.FunctionDefinition != nil:
			r.readFunc(ext.FunctionDefinition.Declarator, ext.FunctionDefinition.CompoundStatement, ext)
		case ext.Declaration != nil:
			r.readSpecifiers(ext.Declaration)
			for l := ext.Declaration.InitDeclaratorList; l != nil; l = l.InitDeclaratorList {
				r.readFunc(l.InitDeclarator.Declarator, nil, ext)
			}
		}
	}
}

func (r *reader) readSpecifiers(declaration *cc.Declaration) {
	for specs := declaration.DeclarationSpecifiers; specs != nil; specs = specs.DeclarationSpecifiers {
		ts := specs.TypeSpecifier
		if ts == nil {
			continue
		}
		if e := ts.EnumSpecifier; e != nil && e.EnumeratorList != nil {
			r.readEnum(e, declaration)
		}
		r.readDefinition(ts.StructOrUnionSpecifier, declaration)
	}
}

func (r *reader) readEnum(spec *cc.EnumSpecifier, declaration cc.Node) {
	d, bound := r.decl(spec.Token2.SrcStr(), spec)
	enum := &cdecl.Enum{Decl: d, Size: spec.Type().Size()}
	for l := spec.EnumeratorList; l != nil; l = l.EnumeratorList {
		e := l.Enumerator
		md, public := r.decl(e.Token.SrcStr(), e)
		c, _ := constant(md, e.Value())
		c.Shifted = public && strings.Contains(cc.NodeSource(e), "<<")
		r.enumerators[e.Token.SrcStr()] = c
		if public {
			enum.Members = append(enum.Members, c)
		}
	}
	if bound && len(enum.Members) > 0 {
		r.unit.Enums = append(r.unit.Enums, enum)
		r.noteDeprecation(d.Name, declaration)
	}
}

func constant(d cdecl.Decl, v cc.Value) (cdecl.Constant, bool) {
	switch v := v.(type) {
	case cc.Int64Value:
		return cdecl.Constant{Decl: d, Value: uint64(v), Negative: v < 0}, true
	case cc.UInt64Value:
		return cdecl.Constant{Decl: d, Value: uint64(v)}, true
	}
	return cdecl.Constant{Decl: d}, false
}

func (r *reader) readFunc(declarator *cc.Declarator, body *cc.CompoundStatement, declaration cc.Node) {
	d, bound := r.decl(declarator.Name(), declarator)
	if !bound {
		return
	}
	if declarator.IsTypename() { // resolved where it is used, if it names something that has a name
		if agg, ok := declarator.Type().(aggregate); ok && spell([]cc.Token{agg.Tag()}) == "" {
			r.odd(d, "a typedef of a struct with no tag")
		}
		return
	}
	if declarator.Type().Kind() != cc.Function {
		r.unit.Variables = append(r.unit.Variables, d)
		return
	}
	r.noteDeprecation(d.Name, declaration)
	t := r.typeOf(d, declarator.Type())
	fn := &cdecl.Func{Decl: d, Params: t.Params, Result: t.Elem, Inline: body != nil, Comment: r.commentBefore(declarator)}
	if fn.Inline {
		written := compact(r.bodyText(body))
		fn.Fingerprint = fingerprint(written)
		if strings.Contains(written, "#") { // let the preprocessor choose the branch
			written = spell(cc.NodeTokens(body.BlockItemList.BlockItemList)) // cc puts __func__ first
		}
		fn.Body = written
		fn.Forward = recognise(written, fn.Params)
	}
	// An inline's prototype may come before its body.
	r.unit.Funcs = append(slices.DeleteFunc(r.unit.Funcs, func(f *cdecl.Func) bool { return f.Name == fn.Name }), fn)
}
