//go:build !linux

package bcast

import (
	"errors"
	"os"
	"syscall"
)

// These only let the command compile. Other systems have no EFA.

func changeTime(*syscall.Stat_t) int64 { return 0 }
func startWriteback(*os.File, span)    {}

func renameNoReplace(*os.Root, string, string) error { return errors.ErrUnsupported }
