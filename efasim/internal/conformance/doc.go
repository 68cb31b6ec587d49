// Package conformance holds efasim's stand-in for the driver to Linux's real one. It
// has only tests.
//
// One series of verbs calls, valid and invalid, writes a transcript of its results.
// In a guest, the test runs it on the real driver and on the stand-in, with the same
// libraries and the same model of the card, and the transcripts must be equal:
//
//	go test -exec "$PWD/scripts/guest --cards c5n,p5,p6" ./efasim/internal/conformance
//
// Anywhere else, it compares the stand-in with the real driver's transcript in
// testdata. After a change to the series, record that again, for each release there:
//
//	go test -c -o conformance.test ./efasim/internal/conformance
//	scripts/guest --cards c5n,p5,p6 --rdma-core 65 ./conformance.test -series > efasim/internal/conformance/testdata/rdma-core-65.txt
//
// # What the series checks against Linux 6.12
//
//   - Device: how the card's limits and features become attributes; port, GID and pkey queries;
//     ENOMEM for one PD too many; closing a context frees its objects.
//   - Handles: ENOENT for none, EINVAL for another kind, EBUSY for an object in use.
//   - MR: access flags, ranges, protections and RLIMIT_MEMLOCK, with their errors and the order
//     of those.
//   - dma-buf: errors for bad flags, offsets and files.
//   - AH: errors for a port, a source GID or no GRH.
//   - QP: limits and granted sizes. Every move between states, SRD and UD, with each attribute
//     added or left out.
//   - SRD: only that the card gets the right pages and rings.
//   - CQ: sizes, vectors, channels and their errors; an event reaches its channel; destroying a
//     CQ takes back unread events.
//   - Hardware counters: the names of 17 of the port's 22, and of the device's 12.
//
// # What is modelled from source alone
//
//   - Device: link rates other than 100 Gbit/s.
//   - Old libraries: the driver refuses a libefa that does not know of the batch and depth
//     limits.
//   - MR: a posted receive holds its MR.
//   - dma-buf: CQs in a dma-buf, which have no doorbell and so no events.
//   - AH: destroying one flushes its outstanding work.
//   - QP: 128-byte requests; 64-bit ids; a service level is accepted.
//   - SRD: at most once, in any order; errors 5 to 7, 9 to 11, 14.
//   - UD: sends only; the payload starts at byte 40.
//   - CQ: entry formats, phases, sub-CQs.
//   - Completion counters: the commands; the attachment rules in rdma-core's manual.
//   - Hardware counters: the other five names.
//   - Async events: their format.
package conformance
