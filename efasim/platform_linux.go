//go:build cgo && (amd64 || arm64)

package efasim

import (
	"io"

	"github.com/efa-go/verbs/efasim/internal/host"
	"github.com/efa-go/verbs/efasim/internal/shim"
	"github.com/efa-go/verbs/efasim/internal/spec"
)

func spawn(cfg spec.Config, trace io.Writer) (controller, error) { return host.Spawn(cfg, trace) }
func dial(dir string) (controller, error)                        { return host.Dial(dir) }
func preloadLibrary(spare string) (string, error)                { return shim.Library.Cached(spare) }
func devicesListed() bool                                        { return shim.Scanned() }
func detach()                                                    { shim.Detach() }
