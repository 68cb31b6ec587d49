package helpers

import "github.com/efa-go/verbs/helpers/internal/engine"

// TransportStats holds counts since the Transport was opened.
type TransportStats struct {
	Devices []DeviceStats
}

// DeviceStats is what one device has done for this side's calls. What peers read and
// write is not in it: see [efa.Device.HardwareCounters].
type DeviceStats struct {
	Device string
	// These count the requests that succeeded. Sends are notices, which count no bytes.
	Writes, Reads, Sends OpStats
	// Probes counts the probes and heartbeats that succeeded, and Errors the requests that failed. Retries
	// counts the requests that failed or were taken back on this device, and were queued again.
	Probes, Errors, Retries int64
	// InFlight counts the requests that are posted now, and Queued the chunks that wait for room.
	// A queued chunk has no device yet, so a Link's are counted evenly among its paths.
	InFlight, Queued int
	// Fences counts the times that the device was made to refuse a peer's late writes. In a
	// healthy job it stays zero.
	Fences int64
}

// OpStats counts requests of one operation, and the bytes that they moved.
type OpStats struct{ Requests, Bytes int64 }

// Stats returns the counts of each device, in the Transport's order.
func (t *Transport) Stats() TransportStats {
	var stats TransportStats
	if t == nil || t.state == nil {
		return stats
	}
	for i, counts := range t.state.engine.Counts() {
		stats.Devices = append(stats.Devices, DeviceStats{
			Device:   t.state.devices[i].Name(),
			Writes:   OpStats{Requests: counts[engine.Writes], Bytes: counts[engine.WriteBytes]},
			Reads:    OpStats{Requests: counts[engine.Reads], Bytes: counts[engine.ReadBytes]},
			Sends:    OpStats{Requests: counts[engine.Notices]},
			Probes:   counts[engine.Probes],
			Errors:   counts[engine.Errors],
			Retries:  counts[engine.Retries],
			InFlight: int(counts[engine.InFlight]),
			Queued:   int(counts[engine.Queued]),
			Fences:   counts[engine.Fences],
		})
	}
	return stats
}
