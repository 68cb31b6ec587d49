package bind

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/efa-go/verbs/gen/internal/api"
	"github.com/efa-go/verbs/gen/internal/cdecl"
	"github.com/efa-go/verbs/gen/internal/naming"
)

// unusedField matches the fields that upstream renames when it finds them a use.
var unusedField = regexp.MustCompile(`^_|^reserved\d*$|^ABI_placeholder`)

func (b *binder) bindRecords() {
	for _, r := range b.unit.Records {
		if !b.excluded(r.Decl) {
			b.bindRecord(r, b.claim(r.Decl, naming.Declared(r.Name)), r.Decl)
		}
	}
}

// bindRecord appends the record's struct, after those of the records nested in it.
func (b *binder) bindRecord(r *cdecl.Record, name string, at cdecl.Decl) {
	s := &api.Struct{Name: name, CPath: at.Name, C: r, Size: naturalLayout(r, b.amd64Size).size}
	switch {
	case r.Opaque:
	case r.Union:
		b.addUnion(s, r, at, "union", 0)
	default:
		b.addFields(s, r, at)
	}
	b.pkg.Structs = append(b.pkg.Structs, s)
}

func (b *binder) addFields(s *api.Struct, r *cdecl.Record, at cdecl.Decl) {
	b.checkLayout(r, at)
	offsets := naturalLayout(r, b.amd64Size).offsets
	for i, f := range r.Fields {
		switch offset := offsets[i]; {
		case f.Name != "":
			s.Fields = append(s.Fields, b.field(s, f, at, offset))
		case f.Type.Record.Union:
			b.addUnion(s, f.Type.Record, at, naming.Unexported(f.Type.Record.Fields[0].Name+"_union"), offset)
		default:
			b.fail(at, "it has a struct as an anonymous member: %s", cureExclude)
		}
	}
}

// addUnion gives s storage for a union, and an accessor for each member.
func (b *binder) addUnion(s *api.Struct, r *cdecl.Record, at cdecl.Decl, storage string, offset int64) {
	b.checkLayout(r, at)
	var members []string
	for _, f := range r.Fields {
		if f.Name == "" {
			b.fail(at, "its union has an anonymous member: %s", cureExclude)
		} else if field := b.field(s, f, at, offset); field.Name != "_" {
			s.Accessors = append(s.Accessors, api.Accessor{Field: field, Storage: storage})
			members = append(members, field.Name)
		}
	}
	s.Fields = append(s.Fields, api.Field{
		Name: storage, Type: fmt.Sprintf("[%d]%s", r.Size/r.Align, api.Integer(r.Align, false)),
		Note: "holds one of " + strings.Join(members, ", "), Offset: offset,
	})
}

func (b *binder) field(s *api.Struct, f cdecl.Field, owner cdecl.Decl, offset int64) api.Field {
	at := useOf(owner, f.Name)
	at.inMemory, at.nested = true, s.Name+naming.Exported(f.Name)
	field := api.Field{Name: b.fieldName(owner.Name, f.Name), Type: b.goType(f.Type, at), CName: f.Name, Offset: offset}
	switch {
	case unusedField.MatchString(f.Name):
		field.Name = "_"
	case strings.HasPrefix(f.Type.Name, "pthread_"): // the library's own locks
		field.Name = naming.Unexported(f.Name)
	case f.Type.BigEndian:
		field.Note = "big-endian"
	}
	if field.Name != "_" {
		b.reserve(at.Decl, s.Name+"."+field.Name)
	}
	return field
}

func (b *binder) fieldName(record, field string) string {
	return b.renamed(record+"."+field, naming.Exported(field))
}
