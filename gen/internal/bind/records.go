package bind

import (
	"fmt"
	"regexp"
	"slices"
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

// structBuilder makes the Go struct for one record. Its offsets are amd64's.
type structBuilder struct {
	*binder
	s          *api.Struct
	at         cdecl.Decl
	end, align int64 // of the Go fields so far
}

// bindRecord appends the record's struct, after those of the records nested in it.
func (b *binder) bindRecord(r *cdecl.Record, name string, at cdecl.Decl) {
	l := naturalLayout(r, b.amd64Size)
	sb := structBuilder{binder: b, at: at, align: 1, s: &api.Struct{Name: name, CPath: at.Name, C: r, Size: l.size}}
	switch {
	case r.Opaque:
	case r.Union:
		sb.addUnion(r, "Union", 0)
	default:
		sb.addFields(r, 0)
	}
	sb.padTo(l.size, l.align)
	if sb.align < l.align {
		sb.s.Fields = slices.Insert(sb.s.Fields, 0, api.Field{Name: "_", Type: "[0]" + api.Integer(l.align, false), Note: "C's alignment"})
	}
	b.pkg.Structs = append(b.pkg.Structs, sb.s)
}

// padTo adds the padding that aligning alone would not give.
func (sb *structBuilder) padTo(offset, align int64) {
	if roundUp(sb.end, align) < offset {
		sb.s.Fields = append(sb.s.Fields, api.Field{Name: "_", Type: fmt.Sprintf("[%d]byte", offset-sb.end), Note: "padding"})
	}
}

// place appends a Go field.
func (sb *structBuilder) place(f api.Field, size, align int64) {
	sb.padTo(f.Offset, align)
	sb.s.Fields = append(sb.s.Fields, f)
	sb.end = f.Offset + size
	sb.align = max(sb.align, align)
}

// addFields adds the fields of a struct, or of an anonymous one at an offset.
func (sb *structBuilder) addFields(r *cdecl.Record, base int64) {
	sb.checkLayout(r, sb.at)
	bits := naturalLayout(r, sb.amd64Size).bits
	for i := 0; i < len(r.Fields); i++ {
		switch f, offset := r.Fields[i], base+bits[i]/8; {
		case f.BitField:
			first := i
			for i+1 < len(r.Fields) && r.Fields[i+1].BitField {
				i++
			}
			sb.addBitFields(r.Fields[first:i+1], bits[first:i+1], base)
		case f.IsFlexible():
			sb.addMethod(f, api.Field{}, 8*offset)
		case f.Name != "":
			field := sb.field(f, offset)
			size, align := naturalSize(f.Type, sb.amd64Size)
			sb.place(field, size, align)
			sb.noteList(field, r.Fields[i:])
		case f.Type.Record.Union:
			sb.addUnion(f.Type.Record, sb.firstName(f.Type.Record.Fields)+"Union", offset)
		default:
			sb.addFields(f.Type.Record, offset)
		}
	}
}

// addBitFields gives adjacent bit-fields their storage and their methods.
func (sb *structBuilder) addBitFields(fields []cdecl.Field, bits []int64, base int64) {
	last := len(fields) - 1
	size := roundUp(bits[last]+fields[last].Width, 8)/8 - bits[0]/8
	storage := api.Field{Name: sb.firstName(fields) + "Bits", Type: fmt.Sprintf("[%d]uint8", size), Offset: base + bits[0]/8}
	var members []string
	for i, f := range fields {
		members = append(members, sb.addMethod(f, storage, 8*base+bits[i])...)
	}
	sb.placeStorage(storage, "holds ", members, size, 1)
}

// addUnion gives a union its storage, and each member a method.
func (sb *structBuilder) addUnion(r *cdecl.Record, name string, offset int64) {
	l := naturalLayout(r, sb.amd64Size)
	storage := api.Field{Name: name, Type: fmt.Sprintf("[%d]%s", l.size/l.align, api.Integer(l.align, false)), Offset: offset}
	sb.placeStorage(storage, "holds one of ", sb.addMethods(r, storage, offset), l.size, l.align)
}

// placeStorage appends the field behind some methods. It is exported, so that encoders see its bytes.
func (sb *structBuilder) placeStorage(storage api.Field, note string, members []string, size, align int64) {
	storage.Note = note + strings.Join(members, ", ")
	if len(members) == 0 {
		storage.Name = "_"
		storage.Note = "reserved"
	} else {
		sb.reserve(sb.at, sb.s.Name+"."+storage.Name)
	}
	if size > 0 { // Go would pad a struct that ends in an empty field
		sb.place(storage, size, align)
	}
}

// addMethods is addMethod for each field of a record that lies in a union's storage.
func (sb *structBuilder) addMethods(r *cdecl.Record, storage api.Field, base int64) (names []string) {
	sb.checkLayout(r, sb.at)
	for i, bit := range naturalLayout(r, sb.amd64Size).bits {
		names = append(names, sb.addMethod(r.Fields[i], storage, 8*base+bit)...)
	}
	return names
}

// addMethod binds a member that has no Go field of its own, and returns the Go names that it took.
func (sb *structBuilder) addMethod(f cdecl.Field, storage api.Field, bit int64) []string {
	if f.Name == "" {
		if f.BitField {
			return nil
		}
		return sb.addMethods(f.Type.Record, storage, bit/8)
	}
	field := sb.field(f, bit/8)
	switch shift := bit - 8*storage.Offset; {
	case field.Name == "_":
		return nil
	case f.BitField:
		sb.reserve(sb.at, sb.s.Name+".Set"+field.Name)
		sb.s.BitFields = append(sb.s.BitFields, api.BitField{
			Field: field, Storage: storage.Name, Bit: bit, Shift: shift, Width: f.Width, Signed: f.Type.Signed,
		})
	case f.IsFlexible():
		field.Type = strings.TrimPrefix(field.Type, "[0]")
		sb.s.Arrays = append(sb.s.Arrays, field)
	default:
		sb.s.Accessors = append(sb.s.Accessors, api.Accessor{Field: field, Storage: storage.Name, Skip: shift / 8})
	}
	return []string{field.Name}
}

// firstName returns the Go name of the first member that has one.
func (sb *structBuilder) firstName(fields []cdecl.Field) string {
	for _, f := range fields {
		if f.Name != "" && !sb.unused(f) {
			return naming.Exported(f.Name)
		}
		if f.Name == "" && !f.BitField {
			if name := sb.firstName(f.Type.Record.Fields); name != "" {
				return name
			}
		}
	}
	return ""
}

// unused reports whether a field is reserved. In the C library, underscores do not mean that.
func (sb *structBuilder) unused(f cdecl.Field) bool {
	return unusedField.MatchString(f.Name) && !sb.s.C.Borrowed
}

func (sb *structBuilder) field(f cdecl.Field, offset int64) api.Field {
	at := useOf(sb.at, f.Name)
	at.inMemory = !f.BitField
	at.nested = sb.s.Name + naming.Exported(f.Name)
	field := api.Field{Name: sb.fieldName(sb.at.Name, f.Name), Type: sb.goType(f.Type, at), CName: f.Name, Offset: offset}
	switch {
	case sb.unused(f):
		field.Name = "_"
		return field
	case strings.HasPrefix(f.Type.Name, "pthread_"): // the library's own locks
		field.Name = naming.Unexported(f.Name)
	case f.Type.BigEndian && !f.BitField:
		field.Note = "big-endian"
		field.HostOrder = "Host" + field.Name
		sb.reserve(at.Decl, sb.s.Name+"."+field.HostOrder)
		sb.reserve(at.Decl, sb.s.Name+".Set"+field.HostOrder)
	case f.Type.Kind == cdecl.Array && f.Type.Elem.Kind == cdecl.Char && !f.IsFlexible() && !sb.s.C.Borrowed:
		field.AsString = field.Name + "String"
		sb.reserve(at.Decl, sb.s.Name+"."+field.AsString)
	}
	sb.reserve(at.Decl, sb.s.Name+"."+field.Name)
	return field
}

// noteList records a field that may point at more than one element. The first of
// rest is that field: it points at numbers or pointers, or a num_ field follows it.
func (sb *structBuilder) noteList(field api.Field, rest []cdecl.Field) {
	switch {
	case field.Name == "_" || !strings.HasPrefix(field.Type, "*"):
	case len(rest) > 1 && strings.HasPrefix(rest[1].Name, "num_") && rest[1].Type.Kind == cdecl.Integer && !rest[1].BitField:
		sb.s.Lists = append(sb.s.Lists, api.List{Pointer: field.Name, Count: sb.fieldName(sb.at.Name, rest[1].Name)})
	case rest[0].Type.Elem.Kind != cdecl.RecordRef && rest[0].Type.Elem.Kind != cdecl.Libc:
		sb.s.Lists = append(sb.s.Lists, api.List{Pointer: field.Name})
	}
}

func (b *binder) fieldName(record, field string) string {
	return b.renamed(record+"."+field, naming.Exported(field))
}
