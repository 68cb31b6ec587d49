//go:build linux

package host

import (
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/efa-go/verbs/efasim/internal/model"
)

const (
	// counterLifespan is how old a counter's file may be, as in the kernel.
	counterLifespan = 10 * time.Millisecond

	deviceCounters = "hw_counters"
	portCounters   = "ports/1/hw_counters"
)

// counterFiles keeps the hardware counters in sysfs up to date.
type counterFiles struct {
	root    string
	updated time.Time
}

func (c *counterFiles) update(fabric *model.Fabric) {
	c.updated = time.Now()
	fabric.ChangedStats(func(device string, stat model.Stat, value uint64) {
		folder := deviceCounters
		if stat.OfPort() {
			folder = portCounters
		}
		// A counter only grows, so its file need not be emptied first, which a reader could see.
		file, err := os.OpenFile(filepath.Join(c.root, deviceClass, device, folder, stat.String()), os.O_WRONLY|os.O_CREATE, 0o600)
		if err == nil { // else the folder is being removed
			_, _ = file.WriteString(strconv.FormatUint(value, 10) + "\n")
			file.Close()
		}
	})
}
