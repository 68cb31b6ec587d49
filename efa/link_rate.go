package efa

import (
	"cmp"

	"github.com/efa-go/verbs"
)

// InfiniBand's codes, which verbs.h does not name: ibv_query_port(3) and ibv_devinfo give them.
var (
	lanesOfWidth    = map[uint8]float64{1: 1, 2: 4, 4: 8, 8: 12, 16: 2}
	laneGbpsOfSpeed = map[uint32]float64{1: 2.5, 2: 5, 4: 10, 8: 10, 16: 14, 32: 25, 64: 50, 128: 100, 256: 200}
)

// linkGbps returns 0 for a code that it does not know. The code of a 200 Gbit/s lane needs nine
// bits, so only ActiveSpeedEx has it, which an old kernel or library leaves zero.
func linkGbps(port *verbs.PortAttr) float64 {
	return lanesOfWidth[port.ActiveWidth] * laneGbpsOfSpeed[cmp.Or(port.ActiveSpeedEx, uint32(port.ActiveSpeed))]
}
