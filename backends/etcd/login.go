package etcd

import (
	"context"
	"errors"
	"net"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/credentials"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
)

// A login lets one call log in at a time, since that costs the server a password hash.
type login struct {
	turn wait.Slots // guards the rest

	open     bool // the cluster wants no login
	denial   error
	deniedAt time.Time
}

// logIn returns a token, which is empty if the cluster has no authentication.
func (c *conn) logIn(ctx context.Context, v via, demanded bool) (string, error) {
	l, began := &c.login, time.Now()
	if err := l.turn.Take(ctx); err != nil {
		return "", driver.NotApplied(err)
	}
	defer l.turn.Free()
	c.mu.Lock()
	token := c.token
	c.mu.Unlock()
	switch {
	case token != "" || l.open && !demanded:
		return token, nil
	case l.deniedAt.After(began): // If each that has waited tried for itself, a renewal would wait for them all.
		return "", l.denial
	}
	token, err := c.authenticate(ctx, v)
	if l.open = errors.Is(err, rpctypes.ErrAuthNotEnabled); l.open {
		return "", nil
	}
	if errors.Is(err, driver.ErrDenied) {
		l.denial, l.deniedAt = err, time.Now()
	}
	if err != nil {
		return "", driver.NotApplied(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.token = token
	return token, nil
}

// authenticate tries the present password, and then the last that has worked. A user has
// only one, so a file that is rewritten first is wrong until the server is told.
func (c *conn) authenticate(ctx context.Context, v via) (string, error) {
	password, err := c.cfg.CurrentPassword(ctx, c.hosts()[0]) // So its last answer serves every host, if a function fails.
	if err != nil {
		return "", err
	}
	c.mu.Lock()
	last := c.password
	c.mu.Unlock()
	token, err := c.tryPassword(ctx, v, password)
	if last == "" || last == password || !errors.Is(err, rpctypes.ErrAuthFailed) {
		return token, err
	}
	if token, err = c.tryPassword(ctx, v, last); !errors.Is(err, rpctypes.ErrAuthFailed) {
		return token, err
	}
	return c.tryPassword(ctx, v, password) // The server may have been told between the two.
}

func (c *conn) tryPassword(ctx context.Context, v via, password string) (token string, _ error) {
	v.token = ""
	resp, err := send(ctx, v, pb.NewAuthClient(v.cc).Authenticate, &pb.AuthenticateRequest{Name: c.cfg.User, Password: password})
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.password = password
	}
	return resp.GetToken(), err
}

// currentTLS makes each handshake with the files as they are then. gRPC dials again by
// itself, within one link.
type currentTLS struct {
	credentials.TransportCredentials
	cfg driver.Config
}

func (c currentTLS) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return credentials.NewTLS(c.cfg.CurrentTLS()).ClientHandshake(ctx, authority, raw)
}

func (c currentTLS) Clone() credentials.TransportCredentials { return c }
