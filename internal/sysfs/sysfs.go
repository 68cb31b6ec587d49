// Package sysfs reads what the kernel publishes about PCI functions and RDMA devices.
// It opens no device, so it also sees those that the process may not use.
package sysfs

import (
	"os"
	"path/filepath"
	"strings"
)

// Dir is a folder that holds a sysfs tree.
type Dir string

// Root returns the tree that libibverbs reads: $SYSFS_PATH, or else /sys. Like
// libibverbs, a set-user-ID program ignores the variable.
func Root() Dir {
	if path := os.Getenv("SYSFS_PATH"); path != "" && os.Getuid() == os.Geteuid() {
		return Dir(path)
	}
	return "/sys"
}

func (d Dir) join(elements ...string) string {
	return filepath.Join(string(d), filepath.Join(elements...))
}

// Product returns the firmware's name for the machine, which on EC2 is the instance
// type. It is empty if the tree does not say.
func (d Dir) Product() string { return readLine(d.join("class", "dmi", "id", "product_name")) }

// readLine returns an empty string for a file that cannot be read.
func readLine(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}
