//go:build !(linux && cgo && (amd64 || arm64))

package efasim

import (
	"errors"
	"fmt"
	"io"

	"github.com/efa-go/verbs/efasim/internal/spec"
)

var errPlatform = fmt.Errorf("the emulator needs Linux on amd64 or arm64, and cgo: %w", errors.ErrUnsupported)

func spawn(spec.Config, io.Writer) (controller, error) { return nil, errPlatform }
func dial(string) (controller, error)                  { return nil, errPlatform }
func preloadLibrary(string) (string, error)            { return "", errPlatform }
func devicesListed() bool                              { return false }
func detach()                                          {}
