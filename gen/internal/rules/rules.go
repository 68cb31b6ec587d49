// Package rules holds what the headers cannot say, and every exception to what the
// generator does by itself.
package rules

// Table is a set of rules. The generator asks for each one that it lacks.
type Table struct {
	// Release is the pinned one. From it on, a rule that matches nothing in the
	// headers is an error; earlier headers simply lack some.
	Release int

	// Excluded gives, by C name, the reason why a declaration is not bound. A header's
	// file name leaves out all of it but what verbs_api.h gives a public name.
	Excluded map[string]string
	// Renamed gives, by C name, a Go name other than the derived one. A field
	// is "record.field", and a record defined there is "typeof record.field".
	Renamed map[string]string
	// Enums adjusts enums, by tag. Each anonymous enum needs an entry, which gives it
	// the tag that other rules know it by.
	Enums map[string]Enum
	// Joined gives, by C name, the enum whose type a loose constant takes, or Alone.
	Joined map[string]string
	// Texts gives, by C name, what String prints for an enumerator.
	Texts map[string]string
	// Typed gives the enum, Address or Integer that stands for a bare C type. A key is
	// a path.Match pattern for "record.field", "function.param" or
	// "function.return". An enum is as wide as the fields that it types.
	Typed map[string]string
	// Unused holds, by tag, the enums that no field, parameter or result has as its type.
	Unused map[string]bool
	// Funcs classifies every function, by C name.
	Funcs map[string]Func
	// Moved settles, by C name, the functions whose target changed between releases.
	Moved map[string]Move
	// Hand lists, by C name, the inlines and macros that are written by hand.
	Hand map[string]Hand
	// Wrapped names, by function, hand-written Go that makes the call. It is given
	// the first argument, and the call as a closure.
	Wrapped map[string]string
	// Borrowed holds the tags of the C library's records that are bound like
	// rdma-core's own, once a header uses them. They need not match.
	Borrowed []string
	// Libc describes the C library's records, by their C spelling.
	Libc map[string]Libc
	// Versions gives the first release that has each symbol version.
	Versions map[string]int
	// Appended lists, by record, when its slots came.
	Appended map[string][]Stage
	// Aliases says of every enum, by tag, what package efa re-exports.
	Aliases map[string]Alias
	// Topics describes the functions and structs, in the order of the reference.
	Topics []Topic
}

// The values of rules that name no enum.
const (
	// Address makes a pointer a uintptr in [Table.Typed]: it need not be one that
	// the CPU can dereference.
	Address = "uintptr"
	// Integer says in [Table.Typed] that an integer stays one.
	Integer = "integer"
	// Alone says in [Table.Joined] that a constant belongs to no enum.
	Alone = "alone"
)

// Enum adjusts one enum.
type Enum struct {
	// Prefix is what String leaves out. By default it is what the members share. The
	// rule also applies to an anonymous enum whose first member starts with it.
	Prefix string
	// GoPrefix, if set, replaces Prefix in the members' Go names.
	GoPrefix string
	// Loose makes the members plain constants, with no type of their own.
	Loose bool
}

// Func says what a function's prototype does not.
type Func struct {
	Result Result
	// Kept and Lent list, between them, each pointer to the caller's memory that the
	// function is given: a parameter, or a path through its fields such as "attr.qp_context".
	// C holds on to a kept one after the call, so the function gets a warning. C is done
	// with a lent one when it returns, or only fills it in.
	Kept, Lent string
	// DataPath marks a function that must not allocate. Its arguments may stay on the
	// stack, so C must keep none of them, and must not call back into Go.
	DataPath bool
}

// Move settles a function whose symbol version changed, or an inline that now calls
// something else. Earlier releases may lack the new target.
type Move struct {
	// To is the new target. The generator asks again if it changes once more.
	To string
	// Keep is an earlier symbol version, to call instead on every release. It is right
	// if that version takes the same arguments and layouts. Without it, the function
	// fails on releases that lack To.
	Keep string
}

// Result is how a function reports its outcome.
type Result int

// The conventions.
const (
	_      Result = iota
	None          // void
	Status        // 0, an errno of either sign, or -1 with errno set
	Count         // a number, or a failure if negative
	Code          // 0, or an enumerator with errno set
	Value         // cannot fail
	Truth         // an int that is a bool, and cannot fail
	Object        // a pointer, or null with errno set
	View          // a pointer, or null if the object has no such view
	Text          // a string that stays the library's
)

// Hand describes something with logic of its own, which package verbs spells out.
type Hand struct {
	// Fingerprints are the upstream bodies that the Go is known to match.
	Fingerprints []string
	// Pure marks a function that does not call C, and so returns no error.
	Pure bool
	// Drop is a parameter that only a wrapping macro supplies.
	Drop string
	// Pass is a constant that the Go takes as a last argument, because the
	// oldest headers lack it.
	Pass string
	// Via names the Go that stands for a macro.
	Via string
}

// Libc is a record of the C library, which package verbs declares by hand.
type Libc struct {
	Go        string
	Size      int64 // on amd64, whose offsets the manifest records
	Arm64Size int64 // if it is another
}

// Stage says that a record's slots, up to and with Last, exist from Release on.
// Release 0 means as long as the record itself.
type Stage struct {
	Last    string
	Release int
}

// Alias re-exports an enum from package efa.
type Alias struct {
	Name string
	// Doc completes the sentence that starts with Name.
	Doc string
	// Prefix starts each constant's name, and the member's text ends it.
	Prefix string
	// Values holds the members to re-export, by their texts. Each value completes a
	// sentence that starts with the constant's name.
	Values Texts
	// Omitted holds the texts of all other members.
	Omitted string
	// Named gives members, by their texts, names of their own.
	Named map[string]string
}

// NoAlias says in [Table.Aliases] that package efa has no use for an enum.
var NoAlias Alias
