// Package cfield reaches the members of C structs that Go has no field for:
// bit-fields and flexible arrays. The generator's methods call it.
//
// Bits count from the lowest of the first byte, as on amd64 and arm64.
package cfield

import "unsafe"

func byteAt(storage unsafe.Pointer, bit uint) *byte { return (*byte)(unsafe.Add(storage, bit/8)) }

// Uint reads the unsigned bit-field of width bits that starts shift bits into storage.
func Uint(storage unsafe.Pointer, shift, width uint) (v uint64) {
	for i := range width {
		v |= uint64(*byteAt(storage, shift+i)>>((shift+i)%8)&1) << i
	}
	return v
}

// Int is [Uint] for a signed bit-field.
func Int(storage unsafe.Pointer, shift, width uint) int64 {
	return int64(Uint(storage, shift, width)<<(64-width)) >> (64 - width)
}

// Set stores the low width bits of v in a bit-field, and changes no other bit.
func Set(storage unsafe.Pointer, shift, width uint, v uint64) {
	for i := range width {
		b := byteAt(storage, shift+i)
		bit := (shift + i) % 8
		*b = *b&^(1<<bit) | byte(v>>i&1)<<bit
	}
}

// Array returns n elements of the flexible array that starts back bytes before the end of *s.
func Array[Elem, Struct any](s *Struct, back uintptr, n int) []Elem {
	if n == 0 { // the array's address may then be another object's
		return nil
	}
	return unsafe.Slice((*Elem)(unsafe.Add(unsafe.Pointer(s), unsafe.Sizeof(*s)-back)), n)
}
