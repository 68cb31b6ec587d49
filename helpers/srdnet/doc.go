// Package srdnet carries net.Conn over EFA's SRD transport, so that net/http, gRPC, TLS
// and other programs written for TCP run over an EFA card. It uses sends alone, which
// every instance type and every supported rdma-core has.
//
// An [Endpoint] listens and dials on one card. Its connections are ordered byte streams
// with deadlines and a CloseWrite method, and their errors are those of TCP. Nothing
// authenticates a peer or encrypts the data unless TLS does.
//
// No kernel delivers for a process that has ended, so a connection's Close waits until the
// peer's card has the whole stream. After 0.5 s without progress it returns an error, and
// delivery goes on.
//
// docs/streams.md has examples and the limits.
package srdnet
