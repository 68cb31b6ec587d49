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
package conformance
