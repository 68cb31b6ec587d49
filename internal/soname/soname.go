// Package soname reads an rdma-core release from the file name of one of its
// libraries, the only place where an installed tree records it.
package soname

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
)

// A vendor may put its own mark in place of the minor number, as AWS does in
// libibverbs.so.1.15.59.amzn0.
var fullName = regexp.MustCompile(`\.so\.\d+\.\d+\.(\d{1,4})(?:\.(\d{1,4}))?(?:\D|$)`)

// Release follows path's links to a file such as libibverbs.so.1.14.44.0 and
// returns the two numbers that come after the ABI version. A missing minor number is 0.
func Release(path string) (major, minor int, err error) {
	file, err := filepath.EvalSymlinks(path)
	if err != nil {
		return 0, 0, err
	}
	m := fullName.FindStringSubmatch(filepath.Base(file))
	if m == nil {
		return 0, 0, fmt.Errorf("the name of %q holds no rdma-core release: keep the name that rdma-core installs, such as libibverbs.so.1.14.44.0, and link to it", file)
	}
	major, _ = strconv.Atoi(m[1]) // four digits at most
	minor, _ = strconv.Atoi(m[2]) // or none
	return major, minor, nil
}
