package srdnet_test

import (
	"io"
	"net"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/srdnet"
	"github.com/efa-go/verbs/internal/test/efatest"
)

const smallMessage = 64

// compare alternates between two ways of doing ops operations, so that both meet the same load.
// It reports the median time of each for one operation, the second's allocations in all goroutines, and
// returns the second's time over the first's.
func compare(b *testing.B, ops int, firstName string, first func(), secondName string, second func()) float64 {
	first()
	second()
	var times [2][]time.Duration
	var allocations uint64
	var before, after runtime.MemStats
	for b.Loop() {
		for i, run := range []func(){first, second} {
			runtime.ReadMemStats(&before)
			began := time.Now()
			run()
			took := time.Since(began)
			runtime.ReadMemStats(&after)
			times[i] = append(times[i], took)
		}
		allocations += after.Mallocs - before.Mallocs
	}
	median := func(i int) float64 { return float64(slices.Sorted(slices.Values(times[i]))[b.N/2]) / float64(ops) }
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(0), firstName+"-ns")
	b.ReportMetric(median(1), secondName+"-ns")
	b.ReportMetric(float64(allocations)/float64(b.N*ops), secondName+"-allocs")
	return median(1) / median(0)
}

// check is for the timed loops, where require would cost time.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

// rawSide sends and receives with package efa alone, and copies nothing.
type rawSide struct {
	*efatest.Node
	peer     efa.Dest
	buffers  []efa.SGE // the receives', and then the sends'
	inFlight int
	wcs      []efa.WC
	sends    []efa.SendWR
	recvs    []efa.RecvWR
}

const rawRecvs, rawSends = 256, 64

func rawPair(b *testing.B, size int) (sides [2]*rawSide) {
	for i := range sides {
		s := &rawSide{wcs: make([]efa.WC, 32), Node: efatest.NewNode(b, efatest.Config{
			QP: efa.QPConfig{MaxSendWR: rawSends, MaxRecvWR: rawRecvs}, Size: (rawRecvs + rawSends) * size})}
		for id := range rawRecvs + rawSends {
			s.buffers = append(s.buffers, s.SGE(id*size, size))
			if id < rawRecvs {
				require.NoError(b, s.QP.PostRecv(efa.Recv(uint64(id), s.buffers[id])))
			}
		}
		sides[i] = s
	}
	sides[0].peer = sides[0].Resolve(sides[1].Node)
	sides[1].peer = sides[1].Resolve(sides[0].Node)
	return sides
}

func (s *rawSide) send(b *testing.B, messages int) {
	for messages > 0 {
		for s.inFlight == rawSends {
			s.wait(b)
		}
		for s.sends = s.sends[:0]; messages > 0 && s.inFlight < rawSends; messages, s.inFlight = messages-1, s.inFlight+1 {
			s.sends = append(s.sends, efa.Send(0, s.peer, s.buffers[rawRecvs+messages%rawSends]))
		}
		check(s.QP.PostSend(s.sends...))
	}
}

func (s *rawSide) receive(b *testing.B, messages int) {
	for messages > 0 {
		messages -= s.wait(b)
	}
}

// wait returns how many of the next completions were receives.
func (s *rawSide) wait(b *testing.B) int {
	n, err := s.CQ.Wait(b.Context(), s.wcs)
	check(err)
	s.recvs = s.recvs[:0]
	for i := range n {
		check(s.wcs[i].Err())
		if id := s.wcs[i].ID; s.wcs[i].IsRecv() {
			s.recvs = append(s.recvs, efa.Recv(id, s.buffers[id]))
		} else {
			s.inFlight--
		}
	}
	check(s.QP.PostRecv(s.recvs...))
	return len(s.recvs)
}

// echoConns dials n connections to a new Endpoint that echoes.
func echoConns(t testing.TB, n int) (conns []net.Conn) {
	client, s := open(t, srdnet.Config{}), listen(t, srdnet.Config{})
	go serveEcho(s.listener)
	for range n {
		conns = append(conns, efatest.Own(client.DialContext(t.Context(), "srd", s.address))(t))
	}
	return conns
}

// roundTrips uses one connection after another.
func roundTrips(conns []net.Conn, trips int) func() {
	message, next := make([]byte, smallMessage), 0
	return func() {
		for range trips {
			c := conns[next%len(conns)]
			next++
			check(write(c, message))
			_, err := io.ReadFull(c, message)
			check(err)
		}
	}
}

func BenchmarkRoundTrip(b *testing.B) {
	const trips = 200
	sides := rawPair(b, smallMessage)
	raw := func() {
		echoed := start(func() error {
			for range trips {
				sides[1].receive(b, 1)
				sides[1].send(b, 1)
			}
			return nil
		})
		for range trips {
			sides[0].send(b, 1)
			sides[0].receive(b, 1)
		}
		check(echoed())
	}
	b.ReportMetric(compare(b, trips, "raw", raw, "stream", roundTrips(echoConns(b, 1), trips)), "time-ratio")
}

// An operation is 1 MiB.
func BenchmarkBulk(b *testing.B) {
	const chunk, chunks = 1 << 20, 16
	size := efatest.Must(efatest.Own(efa.Open(""))(b).QueryPort(1))(b).MaxMsgSize
	sides, messages := rawPair(b, size), chunk*chunks/size
	raw := func() {
		received := start(func() error { sides[1].receive(b, messages); return nil })
		sides[0].send(b, messages)
		check(received())
	}
	from, to := pipe(b, srdnet.Config{})
	src, dst := efatest.Pattern(1, chunk), make([]byte, chunk)
	stream := func() {
		read := start(func() (err error) {
			for i := 0; i < chunks && err == nil; i++ {
				_, err = io.ReadFull(to, dst)
			}
			return err
		})
		for range chunks {
			check(write(from, src))
		}
		check(read())
	}
	b.ReportMetric(1/compare(b, chunks, "raw", raw, "stream", stream), "throughput-ratio")
}

func BenchmarkManyConnections(b *testing.B) {
	const trips = 200
	few, many := roundTrips(echoConns(b, 10), trips), roundTrips(echoConns(b, 1000), trips)
	for range 1000 / trips { // so that each connection has been used
		many()
	}
	b.ReportMetric(compare(b, trips, "10-conns", few, "1000-conns", many), "time-ratio")
}

// The connections wait to send, behind a peer that is silent.
func BenchmarkEndingQueuedConnections(b *testing.B) {
	client, s := open(b, srdnet.Config{MaxConns: 65_000}), listen(b, srdnet.Config{})
	efatest.Pause(b)
	end := func(conns int) time.Duration {
		check(srdnet.QueueConns(client, s.address, conns))
		runtime.GC()
		began := time.Now()
		srdnet.FailConns(client)
		return time.Since(began)
	}
	var ratios []float64
	for b.Loop() {
		ratios = append(ratios, float64(end(65_000))/float64(end(6_500)))
	}
	slices.Sort(ratios)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ratios[len(ratios)/2], "65000/6500")
}
