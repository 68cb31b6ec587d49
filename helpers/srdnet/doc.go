// Package srdnet carries net.Conn over EFA's SRD transport, so that net/http, gRPC, TLS
// and other programs written for TCP run over an EFA card. It uses sends alone, which
// every instance type and every supported rdma-core has.
//
// An [Endpoint] listens and dials on one card. Its connections are ordered byte streams
// with deadlines and a CloseWrite method, and their errors are those of TCP. Nothing
// authenticates a peer or encrypts the data unless TLS does.
//
// docs/streams.md has examples, the limits and the wire format.
package srdnet
