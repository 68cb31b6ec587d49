package bind

import "github.com/efa-go/verbs/gen/internal/cdecl"

// layout is where Go puts the fields of a record.
type layout struct {
	offsets     []int64
	size, align int64
}

// sizer gives the size of one of the C library's records.
type sizer func(*cdecl.Type) int64

func hostSize(t *cdecl.Type) int64 { return t.Size }

func (b *binder) amd64Size(t *cdecl.Type) int64 { return b.rules.Libc[t.Name].Size }

func roundUp(n, to int64) int64 { return (n + to - 1) / to * to }

// naturalLayout aligns each field to its own size, which is all that Go can do.
func naturalLayout(r *cdecl.Record, libc sizer) layout {
	l := layout{align: 1}
	for _, f := range r.Fields {
		size, align := naturalSize(f.Type, libc)
		offset := roundUp(l.size, align)
		if r.Union {
			offset = 0
		}
		l.offsets = append(l.offsets, offset)
		l.size, l.align = max(l.size, offset+size), max(l.align, align)
	}
	l.size = roundUp(l.size, l.align)
	return l
}

func naturalSize(t *cdecl.Type, libc sizer) (size, align int64) {
	switch t.Kind {
	case cdecl.RecordRef:
		l := naturalLayout(t.Record, libc)
		return l.size, l.align
	case cdecl.Array:
		size, align = naturalSize(t.Elem, libc)
		return size * t.Len, align
	case cdecl.Libc:
		return libc(t), t.Align
	default:
		return t.Size, t.Size
	}
}

// checkLayout refuses a record that Go would lay out otherwise than C.
func (b *binder) checkLayout(r *cdecl.Record, at cdecl.Decl) {
	l := naturalLayout(r, hostSize)
	same := l.size == r.Size && l.align == r.Align
	for i, f := range r.Fields {
		same = same && l.offsets[i] == f.Offset
	}
	if !same {
		b.fail(at, "it is packed or over-aligned, which Go cannot copy: %s", cureExclude)
	}
	if r.Union && naturalLayout(r, func(t *cdecl.Type) int64 { return t.Size + r.Size }).size != l.size {
		b.fail(at, "this union holds a type whose size may vary with the architecture: for its record, %s", cureExclude)
	}
}
