package meter

import (
	"bufio"
	"encoding/binary"
	"io"
	"net/http"
)

// protocols has, by URL scheme, what finds the requests in a client's stream.
var protocols = map[string]func(stream *bufio.Reader, found func()) error{
	"zk":       zooKeeperRequests,
	"etcd":     grpcMessages,
	"consul":   httpRequests,
	"postgres": postgresStatements,
}

func zooKeeperRequests(stream *bufio.Reader, found func()) error {
	const ping = 11
	for {
		var head struct{ Length, Xid, Op int32 }
		if err := binary.Read(stream, binary.BigEndian, &head); err != nil {
			return err
		}
		if head.Op != ping {
			found()
		}
		if _, err := stream.Discard(int(head.Length) - 8); err != nil {
			return err
		}
	}
}

// grpcMessages counts HTTP/2's data frames. A message that needs several fills all
// but the last.
func grpcMessages(stream *bufio.Reader, found func()) error {
	const preface, data, fullFrame = 24, 0, 16 << 10
	for skip := preface; ; {
		if _, err := stream.Discard(skip); err != nil {
			return err
		}
		var head [9]byte
		if _, err := io.ReadFull(stream, head[:]); err != nil {
			return err
		}
		if skip = int(binary.BigEndian.Uint32(head[:]) >> 8); head[3] == data && 0 < skip && skip < fullFrame {
			found()
		}
	}
}

// postgresStatements counts the messages that run one. Only the first message has no type.
func postgresStatements(stream *bufio.Reader, found func()) error {
	const execute, simpleQuery = 'E', 'Q'
	for {
		var length int32
		if err := binary.Read(stream, binary.BigEndian, &length); err != nil {
			return err
		}
		if _, err := stream.Discard(int(length) - 4); err != nil {
			return err
		}
		kind, err := stream.ReadByte()
		if err != nil {
			return err
		}
		if kind == execute || kind == simpleQuery {
			found()
		}
	}
}

func httpRequests(stream *bufio.Reader, found func()) error {
	for {
		request, err := http.ReadRequest(stream)
		if err != nil {
			return err
		}
		found()
		if _, err := io.Copy(io.Discard, request.Body); err != nil {
			return err
		}
	}
}
