package bind

import (
	"regexp"
	"slices"

	"github.com/efa-go/verbs/gen/internal/cdecl"
	"github.com/efa-go/verbs/gen/internal/naming"
)

// pointer is a pointer to the caller's memory that a function is given: a parameter, or a
// field that a parameter leads to.
type pointer struct {
	path, goPath string // from the parameter
	record, name string // the record is empty for a parameter
	t            *cdecl.Type
}

// makerName matches the functions that make an object, or a view of one. Any other may be
// handing back the caller's own memory.
var makerName = regexp.MustCompile(`_(?:create|alloc|open|import|reg|from|to)_|_device_list$`)

// objectRecords returns the records that only the library allocates: the opaque ones, and those
// that a function makes. C may keep a pointer to one with no harm.
func objectRecords(unit *cdecl.Unit) map[*cdecl.Record]bool {
	objects := map[*cdecl.Record]bool{}
	for _, r := range unit.Records {
		objects[r] = r.Opaque
	}
	for _, fn := range unit.Funcs {
		if t := pointee(fn.Result); t.Kind == cdecl.RecordRef && makerName.MatchString(fn.Name) {
			objects[t.Record] = true
		}
	}
	return objects
}

// pointee returns what a type leads to, through any number of pointers.
func pointee(t *cdecl.Type) *cdecl.Type {
	for t.Kind == cdecl.Pointer {
		t = t.Elem
	}
	return t
}

func (b *binder) pointersOf(fn *cdecl.Func) (all []pointer) {
	for _, p := range fn.Params {
		all = append(all, b.pointersIn(pointer{path: p.Name, goPath: naming.Param(p.Name), name: p.Name, t: p.Type}, nil)...)
	}
	return all
}

// pointersIn returns the pointers that a value is, holds or leads to. inside holds the
// records on the way to it, so that a linked list ends.
func (b *binder) pointersIn(at pointer, inside []*cdecl.Record) (found []pointer) {
	t := at.t
	for t.Kind == cdecl.Array {
		t = t.Elem
	}
	if t.Kind == cdecl.Pointer {
		if t.IsFuncPtr() || b.objects[t.Elem.Record] {
			return nil
		}
		found = append(found, at)
		t = pointee(t)
	}
	if t.Kind != cdecl.RecordRef || b.objects[t.Record] || slices.Contains(inside, t.Record) {
		return found
	}
	record := t.Record.Name
	if record == "" {
		record = at.record + "." + at.name
	}
	for _, f := range flatFields(t.Record) {
		if unusedField.MatchString(f.Name) {
			continue
		}
		field := pointer{
			path:   at.path + "." + f.Name,
			goPath: at.goPath + "." + b.fieldName(record, f.Name),
			record: record,
			name:   f.Name,
			t:      f.Type,
		}
		found = append(found, b.pointersIn(field, append(inside, t.Record))...)
	}
	return found
}

// flatFields returns the named fields of a record, with those of its anonymous members.
func flatFields(r *cdecl.Record) (fields []cdecl.Field) {
	for _, f := range r.Fields {
		switch {
		case f.Name != "":
			fields = append(fields, f)
		case !f.BitField:
			fields = append(fields, flatFields(f.Type.Record)...)
		}
	}
	return fields
}

// markKept puts a warning on the field that holds a pointer.
func (b *binder) markKept(p pointer) {
	for _, s := range b.pkg.Structs {
		if s.CPath != p.record {
			continue
		}
		for i := range s.Fields {
			if s.Fields[i].CName == p.name {
				s.Fields[i].Kept = true
			}
		}
	}
}
