// Package bind decides, from the C declarations and the rules, what Go to generate.
//
// It is the middle stage. Package parse reads the headers and libraries into the model cdecl,
// bind applies naming and rules to make the model api, and emit prints that.
//
// # What each construct becomes
//
//   - An extern is found on first use, with dlvsym and its symbol version.
//   - An inline that only forwards calls the same slot, after checks that the library has it
//     and that it is not null.
//   - An enum is a set of flags, printed as A|B, if it is written mostly with <<, or if its
//     members are single bits: three or more, or fewer under a tag such as x_flags.
//   - A union has a method that points at each member.
//   - An anonymous struct gives its fields to the struct around it.
//   - A bit-field x becomes X() and SetX(v).
//   - A flexible array x[] becomes X(n), a slice of the memory after the struct.
//   - A big-endian field also has HostX and SetHostX, and an array of char has XString.
//   - A pointer to the first of several elements stays a pointer. MarshalJSON fails rather
//     than write only the first.
//   - A socket address is generated from the C library's header. That library's other types
//     are in libc.go.
//   - The deprecated attribute gives a "Deprecated:" paragraph, and a line in every report.
//   - A reserved field is named _, since upstream renames it when it finds it a use.
package bind
