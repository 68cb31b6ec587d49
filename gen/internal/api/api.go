// Package api is the model of the Go that is generated: names and types are
// decided here, so that the emitters only print. Go types are spelled as in source.
package api

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/efa-go/verbs/gen/internal/cdecl"
	"github.com/efa-go/verbs/gen/internal/rules"
)

// ExtendedContext is the struct that holds the extended slots, in front of a context.
const ExtendedContext = "verbs_context"

// Package is package verbs, and the aliases of package efa.
type Package struct {
	C         *cdecl.Unit
	Enums     []*Enum
	Constants []Constant // those of no enum's type
	Structs   []*Struct
	Funcs     []*Func
	Macros    []Macro
	Excluded  []Exclusion
	Aliases   []Alias
}

// Excludes reports whether the declaration with a C name is left out.
func (p *Package) Excludes(name string) bool {
	return slices.ContainsFunc(p.Excluded, func(x Exclusion) bool { return x.C.Name == name })
}

// Enum is a named integer type.
type Enum struct {
	Name    string
	Tag     string // what the rules know it by
	C       *cdecl.Enum
	Prefix  string // of the members' C names
	Size    int64
	Signed  bool
	Flags   bool
	Members []Constant
}

// Constant is a named value.
type Constant struct {
	Name  string
	C     cdecl.Constant
	Text  string // what String prints, for a member of an enum
	Macro bool
}

// Struct is a C struct or union. A union has only its Storage as a field.
type Struct struct {
	Name        string
	CPath       string // the tag, or for a nested record "tag.field"
	C           *cdecl.Record
	Size        int64 // on amd64
	Fields      []Field
	Accessors   []Accessor
	BitFields   []BitField
	Arrays      []Field // the flexible ones; Type is the element's
	Lists       []List
	Description rules.Description
}

// Field is a field of a Go struct.
type Field struct {
	Name, Type string
	CName      string // empty for storage and padding
	Note       string
	Offset     int64  // on amd64
	Kept       bool   // C holds on to the pointer in it
	HostOrder  string // the getter of a big-endian field
	AsString   string // the getter of an array of characters
}

// Accessor is a method that points at one member of a union.
type Accessor struct {
	Field
	Storage string
	Skip    int64 // bytes from the start of Storage
}

// BitField is a getter and a setter.
type BitField struct {
	Field
	Storage string
	Bit     int64 // from the start of the struct, on amd64
	Shift   int64 // from the start of Storage
	Width   int64
	Signed  bool
}

// List is a field that may point at the first of several elements.
type List struct {
	Pointer string
	Count   string // the field that says how many, if that is known
}

// Func is a Go function. It sets one of Symbol, Slot, Extern and Hand.
type Func struct {
	Name       string
	C          *cdecl.Func
	Params     []Param
	Convention rules.Result
	Result     string   // empty if there is only an error
	Pure       bool     // returns no error
	DataPath   bool     // its arguments do not escape
	Guard      []string // expressions that must not be nil, a parameter first

	Symbol *cdecl.Symbol
	Slot   *Slot
	Extern *Func  // the function that an inline passes its arguments to
	Hand   string // the hand-written function that does the work
	Args   []Arg
	Since  int // the first release with the symbol or slot; 0 if no check is due

	Wrapper     string   // the hand-written function that makes the call
	Kept        []string // the arguments, or their fields, that C holds on to
	Description rules.Description
}

// Verb returns the name that a C programmer calls.
func (fn *Func) Verb() string { return strings.TrimLeft(fn.C.Name, "_") }

// Target names what the function calls: a symbol version, an extern or a slot. It is empty
// for one that is bound by hand.
func (fn *Func) Target() string {
	switch {
	case fn.Symbol != nil:
		return fn.Symbol.Version
	case fn.Extern != nil:
		return fn.Extern.C.Name
	case fn.Slot != nil:
		return fn.Slot.CName
	default:
		return ""
	}
}

// TakesAddress reports whether a pointer is passed as a uintptr.
func (fn *Func) TakesAddress() bool {
	return slices.ContainsFunc(fn.Params, func(p Param) bool { return p.Type == rules.Address })
}

// Results returns the types of the results.
func (fn *Func) Results() (types []string) {
	if fn.Result != "" {
		types = append(types, fn.Result)
	}
	if !fn.Pure {
		types = append(types, "error")
	}
	return types
}

// ResultList returns the results as a signature spells them.
func (fn *Func) ResultList() string {
	types := fn.Results()
	if len(types) > 1 {
		return "(" + strings.Join(types, ", ") + ")"
	}
	return strings.Join(types, "")
}

// Param is a parameter of a Go function.
type Param struct {
	Name, Type string
	BigEndian  bool
}

// Arg is a value that a function passes on.
type Arg struct {
	Param
	SizeOf bool
}

// Slot is a function pointer in a C object.
type Slot struct {
	Owner    string // the Go expression for the object, or with Extended its context
	Field    string
	CName    string // "tag.field"
	Extended bool
}

// Macro is a function-like macro that hand-written Go stands for.
type Macro struct {
	C   cdecl.Decl
	Via string
}

// Exclusion is a declaration that is not bound.
type Exclusion struct {
	C      cdecl.Decl
	Reason string
}

// Alias is an enum under the name that package efa gives it.
type Alias struct {
	Name, Doc string
	Enum      *Enum
	Members   []AliasMember
}

// AliasMember is a constant under the name that package efa gives it.
type AliasMember struct {
	Name, Doc string
	Of        Constant
}

// Integer returns the Go integer type with a size in bytes.
func Integer(size int64, signed bool) string {
	if signed {
		return fmt.Sprint("int", 8*size)
	}
	return fmt.Sprint("uint", 8*size)
}

// Literal returns the constant's value as Go source.
func (c Constant) Literal(hex bool) string {
	switch v := c.C.Value; {
	case c.C.Pointer && int64(v) < 0: // as wide as the platform's pointers
		return fmt.Sprintf("^uintptr(%d)", ^v)
	case c.C.Negative:
		return fmt.Sprint(int64(v))
	case hex && bits.OnesCount64(v) == 1:
		return fmt.Sprint("1 << ", bits.TrailingZeros64(v))
	case hex:
		return fmt.Sprintf("%#x", v)
	default:
		return fmt.Sprint(v)
	}
}
