//go:build linux

package model

import (
	"slices"
	"syscall"

	"github.com/efa-go/verbs/efasim/internal/ring"
)

// Stat is one of the hardware counters that the driver shows in sysfs.
type Stat uint8

const (
	txBytes Stat = iota
	txPkts
	rxBytes
	rxPkts
	rxDrops
	sendBytes
	sendWRs
	recvBytes
	recvWRs
	readWRs
	readBytes
	readErrors
	readResponseBytes
	writeWRs
	writeBytes
	writeErrors
	writeRecvBytes
	retransBytes
	retransPkts
	retransTimeouts
	unresponsiveRemotes
	impairedConnections

	// The rest are the device's, and not its port's.
	submittedCommands
	completedCommands
	commandErrors
	openErrors
	pdErrors
	ahErrors
	mrErrors
	cqErrors
	qpErrors
	_ // the stand-in never counts these three
	_
	_
	numStats
)

var statNames = [numStats]string{
	"tx_bytes", "tx_pkts", "rx_bytes", "rx_pkts", "rx_drops", "send_bytes", "send_wrs", "recv_bytes", "recv_wrs",
	"rdma_read_wrs", "rdma_read_bytes", "rdma_read_wr_err", "rdma_read_resp_bytes",
	"rdma_write_wrs", "rdma_write_bytes", "rdma_write_wr_err", "rdma_write_recv_bytes",
	"retrans_bytes", "retrans_pkts", "retrans_timeout_events", "unresponsive_remote_events", "impaired_remote_conn_events",
	"submitted_cmds", "completed_cmds", "cmds_err",
	"alloc_ucontext_err", "alloc_pd_err", "create_ah_err", "reg_mr_err", "create_cq_err", "create_qp_err",
	"no_completion_cmds", "keep_alive_rcvd", "mmap_err",
}

// String is the driver's name for the counter.
func (s Stat) String() string { return statNames[s] }

// OfPort reports whether the counter is the port's, and not the whole device's.
func (s Stat) OfPort() bool { return s < submittedCommands }

type stats struct {
	values    [numStats]uint64
	unchanged uint64 // a bit for each that has not changed since ChangedStats last visited it
}

func (s *stats) add(stat Stat, n uint64) {
	if n > 0 {
		s.values[stat] += n
		s.unchanged &^= 1 << stat
	}
}

// failureStats gives the counter of each command that has its own.
var failureStats = map[string]Stat{
	"open context": openErrors, "allocate PD": pdErrors, "create AH": ahErrors,
	"register MR": mrErrors, "register dma-buf MR": mrErrors, "create CQ": cqErrors, "create QP": qpErrors,
}

func (s *stats) countCommand(name string, err error) {
	s.add(submittedCommands, 1)
	s.add(completedCommands, 1)
	if err == nil {
		return
	}
	s.add(commandErrors, 1)
	if stat, ok := failureStats[name]; ok {
		s.add(stat, 1)
	}
}

// ChangedStats visits each counter of an EFA that has changed since the last call, and at
// the first call all of them.
func (f *Fabric) ChangedStats(visit func(device string, stat Stat, value uint64)) {
	const all = 1<<numStats - 1
	for _, d := range f.devices {
		if d.stats.unchanged == all || !d.IsEFA() {
			continue
		}
		for stat := range numStats {
			if d.stats.unchanged>>stat&1 == 0 {
				visit(d.name, stat, d.stats.values[stat])
			}
		}
		d.stats.unchanged = all
	}
}

// statGroups gives the first counter of each group in which a driver asks for them.
var statGroups = [...]Stat{txBytes, sendBytes, readWRs, writeWRs, retransBytes, submittedCommands}

// PortStats returns the port's counters of one group: packets, messages, reads,
// writes or the network's.
func (c *Card) PortStats(group uint8) ([]uint64, error) {
	if int(group)+1 >= len(statGroups) {
		return nil, syscall.EINVAL
	}
	return slices.Clone(c.dev.stats.values[statGroups[group]:statGroups[group+1]]), nil
}

// account counts a request that has ended. Bytes are payload, with no headers.
func (r *request) account(status ring.Status) {
	own, length := &r.qp.dev.stats, r.Length()
	if status != ring.OK {
		own.add(readErrors, when[uint64](r.Op == ring.OpRead, 1))
		own.add(writeErrors, when[uint64](r.Op == ring.OpWrite, 1))
		if status == ring.Unresponsive || status == ring.Unreachable {
			own.add(retransTimeouts, 1)
			own.add(unresponsiveRemotes, 1)
		}
		return
	}
	switch peer := &r.path.to.stats; r.Op {
	case ring.OpRead:
		own.add(readWRs, 1)
		own.add(readBytes, length)
		peer.add(readResponseBytes, length)
	case ring.OpWrite:
		own.add(writeWRs, 1)
		own.add(writeBytes, length)
		peer.add(writeRecvBytes, length)
	default:
		own.add(sendWRs, 1)
		own.add(sendBytes, length)
	}
	from, to := r.ends()
	packetSize := uint64(from.MaxMsgSize)
	packets := max(1, (length+packetSize-1)/packetSize)
	if n := from.retransmitOneIn; n > 0 && !r.qp.ud {
		sent := from.stats.values[txPkts]
		again := (sent+packets)/n - sent/n
		from.stats.add(retransPkts, again)
		from.stats.add(retransBytes, again*length/packets)
		from.stats.add(retransTimeouts, again)
	}
	from.stats.add(txPkts, packets)
	from.stats.add(txBytes, length)
	if from.reaches(to) { // a datagram succeeds either way
		to.stats.add(rxPkts, packets)
		to.stats.add(rxBytes, length)
	}
}
