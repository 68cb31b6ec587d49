//go:build tools

// This file pins the modules that the generator is built from, so that every
// checkout regenerates with the same parser and the same printer.
package verbs

import (
	_ "github.com/dave/jennifer/jen"
	_ "modernc.org/cc/v4"
)
