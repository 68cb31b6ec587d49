//go:build !ci

package efa_test

// The build tag ci runs the long tests at full size.
const (
	cycles         = 300
	messages       = 100_000
	propertyChecks = 8
)
