// Package hand is the part of the data path that cannot be generated. It posts
// batches and reads completions, either through libefa with one cgo call for each
// batch (the provider path) or on the device's rings with none (the direct path).
//
// It serves package efa alone, and makes no promise to other programs. It checks
// nothing and takes no locks: efa does both.
package hand
