// Package helpers holds what most programs on package efa would write next: meeting a
// peer, getting registered memory, cutting a region into requests, and moving a buffer
// of any size over several devices.
//
// It uses only the public API of package efa, and follows that package's rules.
package helpers
