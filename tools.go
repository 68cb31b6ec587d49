package verbs

// The generator is a tool of this module: go.mod names it, and pins its parser
// and its printer. This file must not import them, even behind a build tag,
// because go mod tidy ignores tags and would give them to every importer.

//go:generate go tool gen
