// Package enumtext prints and parses the generated enum types.
package enumtext

import (
	"fmt"
	"strconv"
	"strings"
)

// MaxLen is the length in bytes of the longest text that is parsed. The names of
// all the flags of any type fit several times over.
const MaxLen = 4096

// Integer is what an enum type can be made of.
type Integer interface {
	~uint8 | ~uint16 | ~uint32 | ~uint64 | ~int32 | ~int64
}

// Name is the text of one value.
type Name[T Integer] struct {
	Value T
	Text  string
}

// Values names the values of a type that holds one at a time.
type Values[T Integer] []Name[T]

// Format returns v's name, or its number if it has none.
func (names Values[T]) Format(v T) string {
	for _, n := range names {
		if n.Value == v {
			return n.Text
		}
	}
	number := fmt.Sprintf("%d", v)
	if _, taken := names.lookup(number); taken { // an MTU is named "256"
		return fmt.Sprintf("%#x", uint64(v))
	}
	return number
}

// Parse stores in dst the value that text names, in either letter case, or
// spells as a number. On an error dst is unchanged.
func (names Values[T]) Parse(dst *T, text []byte) error {
	if len(text) > MaxLen {
		return errTooLong[T](text)
	}
	return names.parse(dst, string(text))
}

func errTooLong[T Integer](text []byte) error {
	return fmt.Errorf("%d bytes of text are not a %T: the limit is %d", len(text), T(0), MaxLen)
}

func (names Values[T]) parse(dst *T, text string) error {
	text = strings.TrimSpace(text)
	v, ok := names.lookup(text)
	if !ok {
		v, ok = parseNumber[T](text)
	}
	if !ok {
		texts := make([]string, len(names))
		for i, n := range names {
			texts[i] = n.Text
		}
		return fmt.Errorf("%.64q is not a %T: use a number that fits, or one of %s", text, v, strings.Join(texts, ", "))
	}
	*dst = v
	return nil
}

func (names Values[T]) lookup(text string) (T, bool) {
	for _, n := range names {
		if strings.EqualFold(n.Text, text) {
			return n.Value, true
		}
	}
	return 0, false
}

func parseNumber[T Integer](text string) (T, bool) {
	if n, err := strconv.ParseUint(text, 0, 64); err == nil {
		return T(n), T(n) >= 0 && uint64(T(n)) == n
	}
	n, err := strconv.ParseInt(text, 0, 64)
	return T(n), err == nil && T(n) < 0 && int64(T(n)) == n
}

// Flags names the bits of a type that holds any number of them.
type Flags[T Integer] []Name[T]

// Format returns the names of v's bits joined by "|", with the nameless ones
// last as one hexadecimal number. No bits at all is "0".
func (names Flags[T]) Format(v T) string {
	if v == 0 {
		return "0"
	}
	var parts []string
	for _, n := range names {
		if oneBit := n.Value&(n.Value-1) == 0; oneBit && v&n.Value != 0 {
			parts = append(parts, n.Text)
			v &^= n.Value
		}
	}
	if v != 0 {
		parts = append(parts, fmt.Sprintf("%#x", uint64(v)))
	}
	return strings.Join(parts, "|")
}

// Parse stores in dst the union of the names and numbers that "|" separates in
// text. Blank text is no bits. On an error dst is unchanged.
func (names Flags[T]) Parse(dst *T, text []byte) error {
	if len(text) > MaxLen {
		return errTooLong[T](text)
	}
	var all T
	if list := strings.TrimSpace(string(text)); list != "" {
		for part := range strings.SplitSeq(list, "|") {
			var v T
			if err := Values[T](names).parse(&v, part); err != nil {
				return err
			}
			all |= v
		}
	}
	*dst = all
	return nil
}
