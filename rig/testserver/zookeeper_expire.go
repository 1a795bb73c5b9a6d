package testserver

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/go-zookeeper/zk"
)

// expireSession attaches to the session and closes it, for ZooKeeper has no
// operator's call for this. The owner may win the session back between the two
// steps, so it goes on until the entry is gone.
func (zooKeeper) expireSession(ctx context.Context, s *Server, e Entry) error {
	id, err := strconv.ParseInt(e.Session, 16, 64)
	if err != nil {
		return err
	}
	return s.withZooKeeper(ctx, func(conn *zk.Conn) error {
		for {
			closeErr := closeSession(ctx, s, conn.Server(), id)
			if _, err := conn.Sync(e.Key); err != nil {
				return err
			}
			if exists, _, err := conn.Exists(e.Key); err != nil || !exists {
				return err
			}
			if ctx.Err() != nil {
				return fmt.Errorf("session %s lives on: %w", e.Session, errors.Join(ctx.Err(), closeErr))
			}
		}
	})
}

func closeSession(ctx context.Context, s *Server, addr string, id int64) error {
	conn, err := s.dial(ctx, addr)
	if err != nil {
		return err
	}
	defer conn.Close()

	type connectRequest struct {
		Length, Protocol int32
		LastZxid         int64
		TimeoutMillis    int32
		Session          int64
		PasswordLength   int32
		Password         [16]byte
	}
	connect := connectRequest{TimeoutMillis: 10_000, Session: id, PasswordLength: 16, Password: sessionPassword(id)}
	connect.Length = int32(binary.Size(connect) - 4)
	if err := binary.Write(conn, binary.BigEndian, connect); err != nil {
		return err
	}
	var replyLength int32
	if err := binary.Read(conn, binary.BigEndian, &replyLength); err != nil {
		return err
	}
	if _, err := io.CopyN(io.Discard, conn, int64(replyLength)); err != nil {
		return err
	}
	const length, xid, opClose = 8, 1, -11
	if err := binary.Write(conn, binary.BigEndian, []int32{length, xid, opClose}); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, conn) // the server hangs up when it is done
	return err
}

// sessionPassword derives a session's password as the server does, so that any
// member can check it: java.util.Random, seeded with the id and a constant.
func sessionPassword(id int64) (password [16]byte) {
	const constant, multiplier, increment, mask = 0xB3415C00, 0x5DEECE66D, 0xB, 1<<48 - 1
	state := (uint64(id) ^ constant ^ multiplier) & mask
	for i := 0; i < len(password); i += 4 {
		state = (state*multiplier + increment) & mask
		binary.LittleEndian.PutUint32(password[i:], uint32(state>>16))
	}
	return password
}
