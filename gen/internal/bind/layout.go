package bind

import (
	"cmp"

	"github.com/efa-go/verbs/gen/internal/cdecl"
)

// layout is where the fields of a record lie when nothing is packed or over-aligned.
type layout struct {
	bits        []int64 // the offset of each field, in bits
	size, align int64
	// unnamedAlign is what the unnamed bit-fields ask for. Only arm64 heeds it.
	unnamedAlign int64
}

// sizer gives the size of one of the C library's records.
type sizer func(*cdecl.Type) int64

func hostSize(t *cdecl.Type) int64 { return t.Size }

func (b *binder) amd64Size(t *cdecl.Type) int64 { return cmp.Or(b.rules.Libc[t.Name].Size, t.Size) }

func (b *binder) arm64Size(t *cdecl.Type) int64 {
	return cmp.Or(b.rules.Libc[t.Name].Arm64Size, b.amd64Size(t))
}

func roundUp(n, to int64) int64 { return (n + to - 1) / to * to }

// naturalLayout aligns each field to its own size, which is all that Go can do.
// A bit-field takes the next bits, unless they cross a boundary of its type.
func naturalLayout(r *cdecl.Record, libc sizer) layout {
	l := layout{align: 1}
	var end int64
	for _, f := range r.Fields {
		size, align := naturalSize(f.Type, libc)
		bit, width := end, 8*size
		if r.Union {
			bit = 0
		}
		if f.BitField {
			width = f.Width
		}
		if !f.BitField || width == 0 || bit%(8*size)+width > 8*size {
			bit = roundUp(bit, 8*align)
		}
		if f.BitField && f.Name == "" {
			l.unnamedAlign = max(l.unnamedAlign, align)
		} else {
			l.align = max(l.align, align)
		}
		l.bits = append(l.bits, bit)
		end = max(end, bit+width)
	}
	l.size = roundUp(end, 8*l.align) / 8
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
		return t.Size, t.Align
	}
}

// varies reports whether a type's size differs between amd64 and arm64.
func (b *binder) varies(t *cdecl.Type) bool {
	amd64, _ := naturalSize(t, b.amd64Size)
	arm64, _ := naturalSize(t, b.arm64Size)
	return amd64 != arm64
}

// checkLayout refuses a record that one Go declaration cannot match on both architectures.
func (b *binder) checkLayout(r *cdecl.Record, at cdecl.Decl) {
	l := naturalLayout(r, hostSize)
	same := l.size == r.Size && l.align == r.Align
	afterArray := false
	for i, f := range r.Fields {
		same = same && (l.bits[i] == f.Bit || f.BitField && f.Name == "")
		if (r.Union || afterArray) && b.varies(f.Type) {
			b.fail(at, "the size of %s varies with the architecture, and it is in a union or after a flexible array: for its record, %s", f.Name, adviceExclude)
		}
		afterArray = afterArray || f.IsFlexible()
	}
	switch {
	case l.unnamedAlign > l.align:
		b.fail(at, "an unnamed bit-field aligns it on arm64 and not on amd64: %s", adviceExclude)
	case !same:
		b.fail(at, "it is packed or over-aligned, which Go cannot copy: %s", adviceExclude)
	}
}
