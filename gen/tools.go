//go:build tools

// This file pins the modules that the generator is built from, so that every
// checkout regenerates with the same parser and the same printer. It stays out
// of package verbs: go mod tidy and go mod vendor ignore build tags, and would
// give every importer these modules and their test data.

package main

import (
	_ "github.com/dave/jennifer/jen"
	_ "modernc.org/cc/v4"
)
