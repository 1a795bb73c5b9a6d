package zookeeper

import (
	"context"
	"encoding/binary"
	"io"
	"time"

	"github.com/coord/coord/internal/kit/onecluster"
)

// A probe is a throwaway session with no client, for a question about the server itself.
// It makes one request at a time.
type probe struct {
	*greeted
	stop func() bool
}

// openProbe sends a handshake. The probe's calls end with ctx.
func (c *conn) openProbe(ctx context.Context, host onecluster.Host, hello handshake) (*probe, error) {
	g, err := c.greet(ctx, host, hello)
	if err != nil {
		return nil, err
	}
	_ = g.SetReadDeadline(time.Time{})
	p := &probe{g, context.AfterFunc(ctx, func() { _ = g.SetReadDeadline(time.Now()) })}
	if _, err = p.readFrame(); err != nil { // The handshake's answer was only peeked at.
		p.close()
		return nil, err
	}
	return p, nil
}

func (p *probe) close() {
	p.stop()
	p.discard()
}

// maxProbeReply is far above the size of any reply that a probe asks for.
const maxProbeReply = 1 << 10

func (p *probe) readFrame() ([]byte, error) {
	frame := make([]byte, 4, maxProbeReply)
	if _, err := io.ReadFull(p.in, frame); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(frame)
	if size < replyHeaderLen-4 || size > maxProbeReply-4 {
		return nil, errNotZooKeeper
	}
	frame = frame[:4+size]
	_, err := io.ReadFull(p.in, frame[4:])
	return frame, err
}

// ask returns the zxid of the reply.
func (p *probe) ask(xid, op uint32, body []byte) (uint64, error) {
	if _, err := p.Conn.Write(requestFrame(xid, op, body)); err != nil {
		return 0, err
	}
	reply, err := p.readFrame()
	if err != nil {
		return 0, err
	}
	return binary.BigEndian.Uint64(reply[8:]), errorOf(int32(binary.BigEndian.Uint32(reply[16:]))) //nolint:gosec // Codes are negative.
}

// logIn is for servers that answer nobody who has not.
func (c *conn) logIn(p *probe) error {
	bodies, _ := c.keys.logins()
	if len(bodies) == 0 {
		return nil
	}
	_, err := p.ask(authXid, opAuth, bodies[len(bodies)-1])
	return err
}

// tick makes a transaction that only checks the root, and returns the zxid that a quorum has
// reached with it. That is above every zxid that the ensemble gave out before. It takes no rights.
func (p *probe) tick() (uint64, error) {
	const minusOne = "\xff\xff\xff\xff"
	check := appendString(append(binary.BigEndian.AppendUint32(nil, opCheck), "\x00"+minusOne...), "/")
	return p.ask(1, opMulti, append(check, minusOne+minusOne+"\x01"+minusOne...)) // any version, and the end
}
