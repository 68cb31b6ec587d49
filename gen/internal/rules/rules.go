// Package rules holds every exception to what the generator does by itself.
package rules

// Table is a set of exceptions. From Release on, an entry that matches nothing
// in the headers is an error; earlier headers simply lack some.
type Table struct {
	Release int

	// Excluded gives, by C name, the reason why a declaration is not bound. A header's
	// file name leaves out all of it but what verbs_api.h gives a public name.
	Excluded map[string]string
	// Renamed gives, by C name, a Go name other than the derived one. A field
	// is "record.field", and a record defined there is "typeof record.field".
	Renamed map[string]string
	// Enums adjusts enums.
	Enums []Enum
	// Joined gives, by C name, the enum whose type a loose constant takes.
	Joined map[string]string
	// Texts gives, by C name, what String prints for an enumerator.
	Texts map[string]string
	// Typed gives the enum, or Address, that stands for a bare C type. A key is
	// a path.Match pattern for "record.field", "function.param" or
	// "function.return". An enum is as wide as the fields that it types.
	Typed map[string]string
	// Results gives, by function, a convention other than its type's usual one.
	Results map[string]Result
	// DataPath holds path.Match patterns for the functions that must not allocate.
	// Their arguments may stay on the stack, so C must be done with them when it
	// returns, and must not call back into Go.
	DataPath []string
	// Hand lists, by C name, the inlines and macros that are written by hand.
	Hand map[string]Hand
	// Wrapped names, by function, hand-written Go that makes the call. It is given
	// the first argument, and the call as a closure.
	Wrapped map[string]string
	// Kept holds path.Match patterns, like Typed's, for the pointers that C holds on
	// to after the call. The functions that take them get a warning.
	Kept []string
	// Borrowed holds the tags of the C library's records that are bound like
	// rdma-core's own, once a header uses them. They need not match.
	Borrowed []string
	// Libc describes the C library's records, by their C spelling.
	Libc map[string]Libc
	// Versions gives the first release that has each symbol version.
	Versions map[string]int
	// Appended lists, by record, when its slots came. A slot that no stage
	// covers is taken to be as new as the headers.
	Appended map[string][]Stage
	// Aliases lists the enums that package efa re-exports.
	Aliases []Alias
	// Topics describes the functions and structs, in the order of the reference.
	Topics []Topic
}

// Address makes a pointer a uintptr in [Table.Typed]: it need not be one that
// the CPU can dereference.
const Address = "uintptr"

// Enum adjusts one enum. Other rules refer to an enum by its Tag.
type Enum struct {
	// Tag is the enum's C tag. An anonymous enum whose first member starts
	// with Prefix is given this one.
	Tag string
	// Prefix is what String leaves out. By default it is what the members share.
	Prefix string
	// GoPrefix, if set, replaces Prefix in the members' Go names.
	GoPrefix string
	// Loose makes the members plain constants, with no type of their own.
	Loose bool
}

// Result is how a function reports its outcome.
type Result int

// The conventions. The usual one is Status for int, Count for ssize_t, Object
// for a pointer, Text for a string, None for void, and otherwise Value.
const (
	None   Result = iota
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
	Name, Enum string
	// Doc completes the sentence that starts with Name.
	Doc string
	// Prefix starts each constant's name, and the member's text ends it.
	Prefix string
	// Only holds the texts of the members to keep. Empty keeps all.
	Only string
	// Named adds members, by C name, under names of their own.
	Named map[string]string
}
