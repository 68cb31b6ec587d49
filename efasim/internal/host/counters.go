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
	// open has the file of each counter that has left zero. Most never do, and a large
	// fabric has over a thousand.
	open map[counterID]*os.File
}

type counterID struct {
	device string
	stat   model.Stat
}

func (c *counterFiles) update(fabric *model.Fabric) {
	c.updated = time.Now()
	fabric.ChangedStats(c.write)
}

func (c *counterFiles) write(device string, stat model.Stat, value uint64) {
	id := counterID{device, stat}
	file := c.open[id]
	if file == nil {
		folder := deviceCounters
		if stat.OfPort() {
			folder = portCounters
		}
		var err error
		file, err = os.OpenFile(filepath.Join(c.root, deviceClass, device, folder, stat.String()), os.O_WRONLY|os.O_CREATE, 0o600)
		switch {
		case err != nil: // the folder is being removed
			return
		case value == 0:
			defer file.Close()
		default:
			c.open[id] = file
		}
	}
	// A counter only grows, so its file need not be emptied first, which a reader could see.
	_, _ = file.WriteAt([]byte(strconv.FormatUint(value, 10)+"\n"), 0)
}
