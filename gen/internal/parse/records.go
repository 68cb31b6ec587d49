package parse

import (
	"slices"

	"modernc.org/cc/v4"

	"github.com/efa-go/verbs/gen/internal/cdecl"
)

// aggregate is what cc's structs and unions share.
type aggregate interface {
	cc.Type
	Tag() cc.Token
	NumFields() int
	FieldByIndex(int) *cc.Field
}

// record returns the record with a tag. It is opaque until its definition is read.
func (r *reader) record(d cdecl.Decl) *cdecl.Record {
	if r.records[d.Name] == nil {
		r.records[d.Name] = &cdecl.Record{Decl: d, Opaque: true}
		r.unit.Records = append(r.unit.Records, r.records[d.Name])
	}
	return r.records[d.Name]
}

// readDefinition reads a record's definition, after those of the tagged records defined inside it.
func (r *reader) readDefinition(spec *cc.StructOrUnionSpecifier, declaration cc.Node) {
	if spec == nil || spec.StructDeclarationList == nil {
		return
	}
	d, bound := r.decl(spec.Token.SrcStr(), spec)
	if !bound {
		return
	}
	for l := spec.StructDeclarationList; l != nil; l = l.StructDeclarationList {
		member := l.StructDeclaration
		for q := member.SpecifierQualifierList; q != nil; q = q.SpecifierQualifierList {
			if q.TypeSpecifier != nil {
				r.readDefinition(q.TypeSpecifier.StructOrUnionSpecifier, nil)
			}
		}
		for l := member.StructDeclaratorList; l != nil; l = l.StructDeclaratorList {
			if declarator := l.StructDeclarator.Declarator; declarator != nil {
				r.members[declarator] = member
			}
		}
	}
	if d.Name != "" {
		r.noteDeprecation(d.Name, declaration)
		r.readRecord(r.record(d), spec.Type())
	}
}

func (r *reader) readRecord(rec *cdecl.Record, t cc.Type) {
	agg := t.(aggregate)
	rec.Opaque = false
	rec.Union = t.Kind() == cc.Union
	rec.Size = t.Size()
	rec.Align = int64(t.Align())
	for i := range agg.NumFields() {
		rec.Fields = append(rec.Fields, r.field(rec.Decl, agg.FieldByIndex(i)))
	}
	if i := slices.Index(r.unit.Records, rec); i >= 0 { // keep definitions in the order that C needs
		r.unit.Records = append(slices.Delete(r.unit.Records, i, i+1), rec)
	}
}

func (r *reader) field(at cdecl.Decl, f *cc.Field) cdecl.Field {
	if f.Name() != "" {
		at.Name += "." + f.Name()
		r.noteDeprecation(at.Name, r.members[f.Declarator()])
	}
	field := cdecl.Field{Name: f.Name(), Type: r.typeOf(at, f.Type()), Bit: 8 * f.Offset(), BitField: f.IsBitfield()}
	if field.BitField {
		field.Bit += int64(f.OffsetBits())
		field.Width = f.ValueBits()
	}
	switch {
	case field.BitField && field.Name != "" && field.Type.Kind == cdecl.Char:
		r.odd(at, "a bit-field of plain char, which is signed on amd64 and not on arm64,")
	case field.Type.Size == 0 && !field.IsFlexible():
		r.odd(at, "an empty member")
	}
	return field
}
