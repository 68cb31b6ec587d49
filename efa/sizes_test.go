//go:build !ci

package efa_test

// The build tag ci runs the long tests at full size.
const (
	cycles         = 200
	messages       = 70_000 // past the doorbells' 16 bits
	propertyChecks = 8
)
