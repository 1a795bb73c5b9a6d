package etcd

import (
	"errors"
	"io"
	"net"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// A filter sees each message of one call, in either direction, and gives pass those
// that are to go on. An error from it is the call's.
type filter func(message proto.Message, pass func(any) error) error

// relay starts a gRPC server in front of the scene's, and returns its address as a
// list of hosts. Each call or stream gets a filter of its own.
func (s *scene) relay(newFilter func() filter) []string {
	front := grpc.NewServer(grpc.WaitForHandlers(true), grpc.UnknownServiceHandler(func(_ any, down grpc.ServerStream) error {
		return relayCall(down, s.operator.ActiveConnection(), newFilter())
	}))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.Must(err)
	go front.Serve(listener) //nolint:errcheck // Stop ends it.
	s.Cleanup(front.Stop)
	return []string{listener.Addr().String()}
}

// each gives every call the same filter.
func each(f filter) func() filter { return func() filter { return f } }

func relayCall(down grpc.ServerStream, server *grpc.ClientConn, f filter) error {
	name, _ := grpc.MethodFromServerStream(down)
	found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(strings.ReplaceAll(name[1:], "/", ".")))
	if err != nil {
		return err
	}
	method := found.(protoreflect.MethodDescriptor)
	up, err := server.NewStream(down.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, name)
	if err != nil {
		return err
	}
	go func() { // The handler's return ends it.
		_ = pump(method.Input(), down.RecvMsg, f, up.SendMsg)
		_ = up.CloseSend()
	}()
	return pump(method.Output(), up.RecvMsg, f, down.SendMsg)
}

func pump(of protoreflect.MessageDescriptor, receive func(any) error, f filter, send func(any) error) error {
	kind, err := protoregistry.GlobalTypes.FindMessageByName(of.FullName())
	for err == nil {
		message := kind.New().Interface()
		if err = receive(message); err == nil {
			err = f(message, send)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
