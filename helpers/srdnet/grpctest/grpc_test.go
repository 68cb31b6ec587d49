// Package grpctest runs unmodified grpc-go over package srdnet. It is a module of its own,
// so that the library does not depend on gRPC.
package grpctest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers/srdnet"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestMain(m *testing.M) { efasim.Main(m, efasim.Config{}) }

type echo struct {
	pb.UnimplementedTestServiceServer
}

func (echo) UnaryCall(_ context.Context, request *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return &pb.SimpleResponse{Payload: request.Payload}, nil
}

func (echo) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	for {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := stream.Send(&pb.StreamingOutputCallResponse{Payload: request.Payload}); err != nil {
			return err
		}
	}
}

// serve is the child's part. It ends when its standard input does.
func serve(t *testing.T) {
	listener := efatest.Must(efatest.Own(srdnet.Open(srdnet.Config{}))(t).Listen())(t)
	fmt.Println("address", listener.Addr())

	server := grpc.NewServer()
	pb.RegisterTestServiceServer(server, echo{})
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		server.Stop()
	}()
	require.NoError(t, server.Serve(listener))
}

// startServer returns the address of a server in another process, and the function that kills it.
func startServer(t *testing.T) (address string, kill func()) {
	child := efatest.Child(t)
	efatest.Must(child.StdinPipe())(t)
	output := bufio.NewReader(efatest.Must(child.StdoutPipe())(t))
	require.NoError(t, child.Start())
	kill = func() { _, _ = child.Process.Kill(), child.Wait() }
	t.Cleanup(kill)
	for found := false; !found; {
		address, found = strings.CutPrefix(efatest.Must(output.ReadString('\n'))(t), "address ")
	}
	return strings.TrimSpace(address), kill
}

func TestCallsBetweenTwoProcesses(t *testing.T) {
	if efatest.IsChild(t) {
		serve(t)
		return
	}
	address, kill := startServer(t)
	client, ctx := efatest.Own(srdnet.Open(srdnet.Config{}))(t), efatest.Context(t)

	channel, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return client.DialContext(ctx, "srd", address)
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()))
	service := pb.NewTestServiceClient(efatest.Own(channel, err)(t))

	for _, size := range []int{1, 10_000, 3 << 20} {
		body := efatest.Pattern(1, size)
		reply := efatest.Must(service.UnaryCall(ctx, &pb.SimpleRequest{Payload: &pb.Payload{Body: body}}))(t)
		require.True(t, string(body) == string(reply.Payload.Body), "a unary call of %d bytes", size)
	}

	const messages = 200
	body := func(i int) []byte { return efatest.Pattern(byte(i), 1+i*500) }
	stream := efatest.Must(service.FullDuplexCall(ctx))(t)
	go func() {
		for i := range messages {
			assert.NoError(t, stream.Send(&pb.StreamingOutputCallRequest{Payload: &pb.Payload{Body: body(i)}}))
		}
		assert.NoError(t, stream.CloseSend())
	}()
	for i := range messages {
		require.True(t, string(body(i)) == string(efatest.Must(stream.Recv())(t).Payload.Body), "message %d of the stream", i)
	}
	_, err = stream.Recv()
	require.Equal(t, io.EOF, err)

	kill()
	_, err = service.UnaryCall(ctx, &pb.SimpleRequest{})
	require.Equal(t, codes.Unavailable, status.Code(err), "%v", err)
}
