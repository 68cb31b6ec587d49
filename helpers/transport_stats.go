package helpers

// TransportStats holds counts since the Transport was opened.
type TransportStats struct {
	Devices []DeviceStats
}

// DeviceStats is what one device has done for this side's calls. What peers read and
// write is not in it: see [efa.Device.HardwareCounters].
type DeviceStats struct {
	Device string
	// These count the requests that succeeded. Sends are mostly notices, which count no bytes.
	Writes, Reads, Sends OpStats
	// Probes counts the probes that succeeded, and Errors the requests that failed. Retries
	// counts the requests that failed or were taken back on this device, and were queued again.
	Probes, Errors, Retries int64
	// InFlight counts the requests that are posted now, and Queued those that wait for room.
	// A queued request has no device yet, so a Link's are counted evenly among its paths.
	InFlight, Queued int
}

// OpStats counts requests of one operation, and the bytes that they moved.
type OpStats struct{ Requests, Bytes int64 }

// Stats returns the counts of each device, in the Transport's order.
func (t *Transport) Stats() TransportStats {
	var stats TransportStats
	if t == nil || t.state == nil {
		return stats
	}
	for _, s := range t.state.engine.Stats() {
		stats.Devices = append(stats.Devices, DeviceStats{
			s.Device, OpStats(s.Writes), OpStats(s.Reads), OpStats(s.Sends), s.Probes, s.Errors, s.Retries, s.InFlight, s.Queued,
		})
	}
	return stats
}
