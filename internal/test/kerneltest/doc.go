// Package kerneltest holds the tests that need a real kernel. They unload drivers and change
// device files, so they build only with the tag kernel, and run only in the guest of
// scripts/guest. See docs/kernel-tests.md.
package kerneltest
