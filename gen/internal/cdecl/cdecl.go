// Package cdecl is the model of what the C headers declare: facts, with no Go in them.
package cdecl

import "fmt"

// Unit is everything that one installed rdma-core declares, in header order.
type Unit struct {
	Major, Minor int
	Enums        []*Enum
	Constants    []Constant
	Records      []*Record
	Funcs        []*Func
	Macros       []Macro
	Variables    []Decl
	Oddities     []Oddity
	Headers      []Decl // those that were read from include/infiniband
	// Deprecated holds upstream's message, which may be empty, by name. A field is "record.field".
	Deprecated map[string]string
	// Problems holds what is wrong with the input, and did not stop it being read.
	Problems []error
}

// Oddity is a part of a declaration that this model cannot describe. Its name
// starts with the declaration's, as in "record.field".
type Oddity struct {
	Decl
	What string
}

// Decl is the name and place of a declaration.
type Decl struct {
	Name   string // empty for an anonymous enum or record
	Header string // such as "verbs.h"
	Line   int
}

// Errorf returns an error that starts with the declaration's place and name.
func (d Decl) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s:%d: %s: %w", d.Header, d.Line, d.Name, fmt.Errorf(format, args...))
}

// Enum is an enum, named or not.
type Enum struct {
	Decl
	Size    int64
	Members []Constant
}

// Constant is an enumerator or a macro with an integer value.
type Constant struct {
	Decl
	Value    uint64 // two's complement
	Negative bool
	Shifted  bool // written with <<, as flags are
	Pointer  bool // an integer cast to a pointer
}

// Record is a struct or a union.
type Record struct {
	Decl
	Union       bool
	Opaque      bool // declared and never defined
	Borrowed    bool // the C library's, and bound because a header uses it
	Size, Align int64
	Fields      []Field
}

// Keyword returns "struct" or "union".
func (r *Record) Keyword() string {
	if r.Union {
		return "union"
	}
	return "struct"
}

// Field is a member of a record. An anonymous member has no name.
type Field struct {
	Name     string
	Type     *Type
	Bit      int64 // the offset, in bits
	BitField bool
	Width    int64 // of a bit-field
}

// IsFlexible reports whether f is an array with no length, or a length of 0.
func (f Field) IsFlexible() bool { return f.Type.Kind == Array && f.Type.Len == 0 }

// Kind is the sort of a [Type].
type Kind int

// The kinds of type.
const (
	Void Kind = iota
	Bool
	Char
	Integer
	EnumRef   // Name is the tag
	RecordRef // Record is the definition
	Libc      // a record of the C library; Name is how C spells it
	Pointer
	Array
	Function // Elem is the result
)

// Type is a C type with its typedefs resolved.
type Type struct {
	Kind        Kind
	Size, Align int64 // on the host
	Name        string
	Signed      bool
	BigEndian   bool
	Const       bool
	Elem        *Type
	Len         int64
	Unsized     bool // an array written with []
	Record      *Record
	Params      []Param
}

// IsFuncPtr reports whether t points to a function.
func (t *Type) IsFuncPtr() bool { return t.Kind == Pointer && t.Elem.Kind == Function }

// Param is a function's parameter.
type Param struct {
	Name string
	Type *Type
}

// Func is an extern or a static inline.
type Func struct {
	Decl
	Params []Param
	Result *Type

	Inline      bool
	Symbol      *Symbol  // of an extern; nil if no library exports it
	Forward     *Forward // of an inline that does nothing but forward
	Fingerprint string   // of an inline's body
	// Body is an inline's, with no comments or needless space. Comment is the one before the
	// declaration. Both are upstream's text: they guide proposals, and are never written out.
	Body, Comment string
}

// Symbol is where a library exports an extern.
type Symbol struct {
	Library string   // such as "libefa"
	Version string   // the default one, such as "EFA_1.2"
	Older   []string // the other versions that the library exports
}

// Forward is the call that a forwarding inline makes. It sets Extern, or Slot.
type Forward struct {
	Callee string // the C expression for the function, unless Extended
	Extern string
	// Path goes from a parameter, through fields, to the record that holds Slot.
	// With Extended it ends at a context, and Slot is in its verbs_context.
	Path     []string
	Slot     string
	Extended bool
	Args     []Arg
}

// Arg is a parameter that is passed on, or the size of what it points to.
type Arg struct {
	Param  string
	SizeOf bool
}

// Macro is a macro that is not an integer constant.
type Macro struct {
	Decl
	Fingerprint string
	Attribute   bool // it stands for one of the compiler's attributes
}
