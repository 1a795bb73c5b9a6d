// Package coord provides distributed locks and leader election on ZooKeeper,
// etcd, Consul, PostgreSQL and Kubernetes, with one contract on all of them.
//
// Import a backend for its side effect, and [Open] its URL:
//
//	import _ "github.com/coord/coord/backends/etcd"
//
//	session, err := coord.Open(ctx, "etcd://host1,host2,host3/billing")
//
// The [Session] gives a [Mutex], an [Election] and a tree of [Nodes].
// [LeaderLatch] and [LeaderSelector] keep a program in an election for good.
//
// Whatever is held is a [Hold]. Do the guarded work under its context, which
// ends before the server can hand the lock on. No client can promise that
// across a pause of its own process, so also give the hold's token to the
// resource, and have it refuse tokens lower than the highest that it has seen.
//
// # Paths
//
// A path starts with a slash and has at most 1,024 bytes and 32 segments. A
// trailing slash is ignored. A segment is printable Unicode below U+FFF0, with
// no space at either end. It is not ".", "..", "_coord" or the name of a
// lock's entry. Different paths never block each other.
package coord

import (
	"context"
	"iter"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/setup"
)

// A Session is a connection to a backend, and is safe for concurrent use. It
// keeps one lease on the server, and opens another by itself if that is lost.
//
// Only this package implements Session and the interfaces that it returns, so
// they may gain methods. For unit tests, use the memory backend.
type Session interface {
	// Mutex returns the lock at a path. It touches no server, and leaves it to
	// the lock's methods to report a bad path or option.
	Mutex(path string, opts ...LockOption) Mutex
	// Election returns the election at a path, in the same way.
	Election(path string, opts ...ElectionOption) Election
	// Nodes returns the tree of data nodes. If the backend has none, its methods
	// return [errors.ErrUnsupported].
	Nodes() Nodes

	// Locks returns every lock, election and semaphore at or below prefix that has a
	// holder or a waiter, sorted by path. That includes those of Curator and of the
	// backend's stock clients. The prefix is a path: "/job" does not cover "/jobs", and
	// no node need be there. The result is not of one moment, so an entry that joins
	// or leaves meanwhile may be missing. If the backend cannot search, the error is
	// [errors.ErrUnsupported].
	Locks(ctx context.Context, prefix string) ([]LockInfo, error)
	// Evict removes the holder or waiter that Locks shows with a token, and no other,
	// whoever it belongs to. A holder is told only afterwards, so it may still be at
	// work when the next one starts: only fencing makes that safe. A waiter of this
	// package joins again at the back, but its turn can come before it hears. It is then
	// an evicted holder, so take the same care.
	//
	// If the token is not in the line, nothing changes and the error is ErrNoEntry. If
	// the entry goes while a request has no answer, that counts as its eviction.
	// After ErrUnknownOutcome it is safe to call again. If the backend cannot evict,
	// the error is [errors.ErrUnsupported].
	Evict(ctx context.Context, path string, token uint64) error

	// State returns the present state.
	State() State
	// States yields the state at the time of the call and then every change, in
	// order, however slow the reader. It ends with ctx, or after Closed. Several
	// goroutines may range over it at once.
	States(ctx context.Context) iter.Seq[State]
	// Timeout returns the session timeout that the server granted, which may
	// differ from the one asked for.
	Timeout() time.Duration

	// Close ends every hold's context, then frees the entries and ephemeral nodes.
	// If no server answers within two seconds, it leaves them to expire and says
	// so. It is safe to repeat.
	Close() error

	core.Sealed
}

// Open connects to the backend that a URL names:
//
//	scheme://[user:password@]host[:port][,host[:port]...][/namespace][?name=value&...]
//
// Every backend takes these parameters, and documents any others:
//
//	session_timeout  how long a silent client keeps its holds (15s)
//	connect_timeout  how long to wait for a connection (15s)
//	password_file    a file that holds the user's password
//	tls              true for TLS; any of the next four implies it
//	tls_ca_file      PEM certificates to trust instead of the system's
//	tls_cert_file    a PEM client certificate
//	tls_key_file     its key
//	tls_server_name  the name to expect in the servers' certificates
//
// A URL that looks like a slip, such as zk://a/app,b/app, is refused.
// A percent escape, such as %2C, is always taken as text.
//
// During a move to another backend, the URL is two of these: "FROM to TO". Each side has its
// own parameters, and the options apply to both. See package move.
//
// ctx bounds connecting only.
func Open(ctx context.Context, url string, opts ...Option) (Session, error) {
	return open(ctx, opts, func(base setup.Settings) ([]setup.Side, error) { return setup.Sides(url, base) })
}

// OpenDriver is [Open] for a driver that has its own way to reach the servers,
// such as one made from a client that the program already has.
func OpenDriver(ctx context.Context, d driver.Driver, opts ...Option) (Session, error) {
	return open(ctx, opts, func(base setup.Settings) ([]setup.Side, error) {
		side, err := setup.SideOf(d, base)
		return []setup.Side{side}, err
	})
}

func open(ctx context.Context, opts []Option, sidesOf func(setup.Settings) ([]setup.Side, error)) (Session, error) {
	base, err := configure(opts)
	if err != nil {
		return nil, core.Invalid(err)
	}
	sides, err := sidesOf(base)
	if err != nil {
		return nil, core.Invalid(err)
	}
	s, err := setup.Open(ctx, sides...)
	if err != nil {
		return nil, err
	}
	return session{s.Seal(), s}, nil
}

// A session embeds nothing that has exported methods, so a type assertion finds only those of Session.
type session struct {
	core.Seal
	core *core.Session
}

func (s session) Timeout() time.Duration { return s.core.Timeout() }

func (s session) Close() error { return s.core.Close() }

func (s session) Nodes() Nodes { return nodes{s.core} }

func (s session) State() State { return State(s.core.State()) }

func (s session) States(ctx context.Context) iter.Seq[State] {
	states := s.core.States(ctx)
	return func(yield func(State) bool) {
		states(func(state core.State) bool { return yield(State(state)) })
	}
}

// A State is how a session stands with its backend.
type State int

// The states of a session.
const (
	// Connected is the first state.
	Connected State = iota + 1
	// Suspended means that the backend does not answer. Holds last for now.
	Suspended
	// Reconnected follows Suspended on the same lease, or Lost on a new one.
	Reconnected
	// Lost means that the lease has ended, and with it every hold and ephemeral node.
	Lost
	// Closed is the last state.
	Closed
)

// String returns the state's name in lower case.
func (s State) String() string { return core.State(s).String() }
