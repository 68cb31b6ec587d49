// Package errtext keeps the library's name to one place in an error's text: its start.
package errtext

import (
	"fmt"
	"strings"
)

// Prefix starts the text of each error that leaves packages efa and helpers.
const Prefix = "efa: "

// Message returns err's text without the prefixes of err and of the errors that it wraps.
// It is for code that calls the library's API and reports the failure as its own. Other
// text that looks like the prefix, such as the end of a file's name, stays.
func Message(err error) string { return withoutPrefixes(fmt.Sprint(err), err) }

func withoutPrefixes(text string, err error) string {
	quoted := fmt.Sprint(err)
	if message, ok := strings.CutPrefix(quoted, Prefix); ok {
		text = strings.ReplaceAll(text, quoted, message)
	}
	switch wrapper := err.(type) { //nolint:errorlint // this visits each error of the tree
	case interface{ Unwrap() error }:
		return withoutPrefixes(text, wrapper.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range wrapper.Unwrap() {
			text = withoutPrefixes(text, inner)
		}
	}
	return text
}
