//go:build ci

package efa_test

const (
	cycles         = 10_000
	messages       = 1_000_000
	propertyChecks = 50
)
