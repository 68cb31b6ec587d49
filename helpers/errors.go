package helpers

import (
	"fmt"
	"syscall"

	"github.com/efa-go/verbs/efa"
)

// invalid is a refusal of bad input, in the form that package efa gives its own.
func invalid(op, format string, args ...any) error {
	return &efa.Error{Op: op, Errno: syscall.EINVAL, Cause: fmt.Sprintf(format, args...)}
}
