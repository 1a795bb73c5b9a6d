package zookeeper_test

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coord/coord/backends/zookeeper"
	"github.com/coord/coord/driver"
)

const (
	opCreate          = 1
	opCreateContainer = 19
	someID            = "367cd829-fc40-415d-8969-d1c9c2733422"
)

// A hello is a server's answer to a handshake.
type hello struct {
	Protocol, Millis int32
	Session          int64
	PasswordLen      int32
	Password         [16]byte
	ReadOnly         bool
}

var welcome = hello{Millis: 60_000, Session: 7, PasswordLen: 16}

// A fake is a server in memory that says what a test wants, right or wrong.
type fake struct {
	// hello answers the handshake of the nth connection, counted from 1.
	hello func(n int32, addr string, session int64) (answer hello, silent bool)
	// reply gives the error code for a request, or hangs up with 0.
	reply func(op int32) int32

	dials   atomic.Int32
	serving sync.WaitGroup
}

func (f *fake) dial(_ context.Context, _, addr string) (net.Conn, error) {
	client, server := net.Pipe()
	n := f.dials.Add(1)
	f.serving.Go(func() {
		defer server.Close()
		f.serve(server, n, addr)
	})
	return client, nil
}

func (f *fake) serve(conn net.Conn, n int32, addr string) {
	in := bufio.NewReader(conn)
	read := func() []byte {
		var size uint32
		if binary.Read(in, binary.BigEndian, &size) != nil {
			return nil
		}
		frame, _ := io.ReadAll(io.LimitReader(in, int64(size)))
		return frame
	}
	write := func(body any) {
		frame, _ := binary.Append(binary.BigEndian.AppendUint32(nil, uint32(binary.Size(body))), binary.BigEndian, body)
		_, _ = conn.Write(frame)
	}
	request, answer, silent := read(), welcome, false
	if request == nil {
		return
	}
	if f.hello != nil {
		answer, silent = f.hello(n, addr, int64(binary.BigEndian.Uint64(request[16:])))
	}
	if silent {
		_, _ = io.Copy(io.Discard, in)
		return
	}
	write(answer)
	for f.reply != nil {
		if request = read(); request == nil {
			return
		}
		code := f.reply(int32(binary.BigEndian.Uint32(request[4:])))
		if code == 0 {
			return
		}
		write([4]int32{int32(binary.BigEndian.Uint32(request)), 0, 0, code})
	}
}

// connect gives the servers addresses, since names would be looked up. Nothing is sent to them.
func (f *fake) connect(t *testing.T, hosts int) driver.Conn {
	t.Helper()
	var servers []string
	for i := range hosts {
		servers = append(servers, fmt.Sprint("127.0.0.", i+1))
	}
	conn, err := zookeeper.FromSettings(zookeeper.Settings{Servers: servers, Dial: f.dial}).
		Connect(driver.Config{SessionTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(f.serving.Wait)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// open returns a lease, and what it tells the core.
func (f *fake) open(t *testing.T, hosts int) (driver.Lease, <-chan error) {
	t.Helper()
	news := make(chan error, 1000)
	lease, err := f.connect(t, hosts).OpenLease(patient(t), func(err error) {
		select {
		case news <- err:
		default:
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = lease.Close(t.Context()) }) // That context has ended, so this waits for nothing.
	return lease, news
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func hangUp(int32) int32 { return 0 }

func join(t *testing.T, lease driver.Lease) error {
	_, err := lease.(driver.Adder).Add(patient(t), "/lock", driver.JoinRequest{ID: someID, Kind: driver.Lock})
	return err
}
