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
			r.readFunc(ext.FunctionDefinition.Declarator, ext.FunctionDefinition.CompoundStatement)
		case ext.Declaration != nil:
			r.readSpecifiers(ext.Declaration.DeclarationSpecifiers)
			for l := ext.Declaration.InitDeclaratorList; l != nil; l = l.InitDeclaratorList {
				r.readFunc(l.InitDeclarator.Declarator, nil)
			}
		}
	}
}

func (r *reader) readSpecifiers(specs *cc.DeclarationSpecifiers) {
	for ; specs != nil; specs = specs.DeclarationSpecifiers {
		ts := specs.TypeSpecifier
		if ts == nil {
			continue
		}
		if e := ts.EnumSpecifier; e != nil && e.EnumeratorList != nil {
			r.readEnum(e)
		}
		if s := ts.StructOrUnionSpecifier; s != nil && s.StructDeclarationList != nil {
			if d, ok := r.decl(s.Token.SrcStr(), s); ok && d.Name != "" {
				r.readRecord(r.record(d), s.Type())
			}
		}
	}
}

func (r *reader) readEnum(spec *cc.EnumSpecifier) {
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

// record returns the record with a tag. It is opaque until its definition is read.
func (r *reader) record(d cdecl.Decl) *cdecl.Record {
	if r.records[d.Name] == nil {
		r.records[d.Name] = &cdecl.Record{Decl: d, Opaque: true}
		r.unit.Records = append(r.unit.Records, r.records[d.Name])
	}
	return r.records[d.Name]
}

// aggregate is what cc's structs and unions share.
type aggregate interface {
	cc.Type
	Tag() cc.Token
	NumFields() int
	FieldByIndex(int) *cc.Field
}

func (r *reader) readRecord(rec *cdecl.Record, t cc.Type) {
	agg := t.(aggregate)
	rec.Opaque, rec.Union = false, t.Kind() == cc.Union
	rec.Size, rec.Align = t.Size(), int64(t.Align())
	for i := range agg.NumFields() {
		f := agg.FieldByIndex(i)
		at := rec.Decl
		at.Name += "." + f.Name()
		if f.IsBitfield() || f.IsFlexibleArrayMember() || f.Type().Size() == 0 {
			r.odd(at, "a bit-field or flexible array")
		}
		rec.Fields = append(rec.Fields, cdecl.Field{Name: f.Name(), Type: r.typeOf(at, f.Type()), Offset: f.Offset()})
	}
	if i := slices.Index(r.unit.Records, rec); i >= 0 { // keep definitions in the order that C needs
		r.unit.Records = append(slices.Delete(r.unit.Records, i, i+1), rec)
	}
}

func (r *reader) readFunc(declarator *cc.Declarator, body *cc.CompoundStatement) {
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
	t := r.typeOf(d, declarator.Type())
	fn := &cdecl.Func{Decl: d, Params: t.Params, Result: t.Elem, Inline: body != nil}
	if fn.Inline {
		written := compact(string(r.sources[d.Header][body.Token.Position().Offset+1 : body.Token2.Position().Offset]))
		fn.Fingerprint = fingerprint(written)
		if strings.Contains(written, "#") { // let the preprocessor choose the branch
			written = spell(cc.NodeTokens(body.BlockItemList.BlockItemList)) // cc puts __func__ first
		}
		fn.Forward = recognise(written, fn.Params)
	}
	// An inline's prototype may come before its body.
	r.unit.Funcs = append(slices.DeleteFunc(r.unit.Funcs, func(f *cdecl.Func) bool { return f.Name == fn.Name }), fn)
}
