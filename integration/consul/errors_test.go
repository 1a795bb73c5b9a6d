package consul

import (
	"context"
	"encoding/json"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

const (
	leaderLimit = "rate limit exceeded for operation that can only be performed by the leader, try again later"
	serverLimit = "rate limit exceeded, try again later or against a different server"
	invalidKey  = `invalid key name, keys should respect the "^[a-zA-Z0-9,_./\\-?&=]+$" format`
	viaAgent    = "rpc error making call: "
)

func TestClassOfAFailedWrite(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		status int
		body   string
		want   error // nil if the write is to be sent again
	}{
		"leader's limit":         {503, leaderLimit, nil},
		"leader's limit, agent":  {503, viaAgent + leaderLimit, nil},
		"limit, older agent":     {500, viaAgent + serverLimit, nil},
		"server's limit":         {429, serverLimit, nil},
		"no leader":              {500, viaAgent + "No cluster leader", nil},
		"no servers":             {500, "No known Consul servers", nil},
		"leader not dialled":     {500, viaAgent + "rpc error getting client: failed to get conn: dial tcp: connection refused", nil},
		"leader not tracked":     {500, "Raft leader not found in server lookup mapping", nil},
		"deposed before the log": {500, viaAgent + "raft apply failed: node is not the leader", nil},

		"deposed after the log": {500, viaAgent + "raft apply failed: leadership lost while committing log", coord.ErrUnknownOutcome},
		"server hung up":        {500, viaAgent + "EOF", coord.ErrUnknownOutcome},
		"proxy's 503":           {503, "upstream reset", coord.ErrUnknownOutcome},
		"proxy's 504":           {504, "timeout", coord.ErrUnknownOutcome},
		"proxy's 202":           {202, "", coord.ErrUnknownOutcome},
		"proxy's 200":           {200, "{}", coord.ErrUnknownOutcome},

		"key name":           {500, invalidKey, coord.ErrRefused},
		"key name in a step": {409, `{"Errors":[{"OpIndex":0,"What":"invalid key name"}]}`, coord.ErrRefused},
		"too large":          {413, "Request body too large, max size: 1024 bytes", coord.ErrRefused},
		"token":              {403, viaAgent + "ACL not found", coord.ErrDenied},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, testserver.Shared(t, testserver.Consul))
			nodes := s.relayed().Nodes()
			s.Must(fixture.ErrOf(nodes.Create(s.Ctx, "/node", nil)))
			s.stage(times(2, "/v1/txn", answering("", c.status, c.body)))
			version, err := nodes.Set(s.Ctx, "/node", []byte("new"))
			if s.WantErr(err, c.want); err == nil && version != 1 {
				t.Errorf("one write has made the version %d", version)
			}
		})
	}
}

var keyRule = regexp.MustCompile(`^[a-zA-Z0-9,_./?&=-]+$`)

func legalKey(key string) bool { return keyRule.MatchString(key) && !strings.Contains(key, "..") }

// strictKeys answers as Consul 1.21.5 does, which checks the keys in URLs.
func strictKeys(w http.ResponseWriter, r *http.Request) bool {
	key, ok := strings.CutPrefix(r.URL.Path, "/v1/kv/")
	return ok && key != "" && !legalKey(key) && answering("", http.StatusInternalServerError, invalidKey)(w, r)
}

// The relay plays a server that checks the keys of transactions too, and takes no shorter prefix.
func TestRefusedKeyNameIsNotRetried(t *testing.T) {
	t.Parallel()
	const path = "/jobs/a b"
	refusing := func(w http.ResponseWriter, r *http.Request) bool {
		return strings.Contains(r.URL.Path+string(bodyOf(r)), "/jobs/a") && answering("", http.StatusInternalServerError, invalidKey)(w, r)
	}
	for name, call := range map[string]func(context.Context, coord.Session) error{
		"Get":      func(ctx context.Context, s coord.Session) error { return fixture.ErrOf(s.Nodes().Get(ctx, path)) },
		"Children": func(ctx context.Context, s coord.Session) error { return fixture.ErrOf(s.Nodes().Children(ctx, path)) },
		"Create": func(ctx context.Context, s coord.Session) error {
			return fixture.ErrOf(s.Nodes().Create(ctx, path, nil))
		},
		"Delete": func(ctx context.Context, s coord.Session) error { return s.Nodes().Delete(ctx, path) },
		"Lock":   func(ctx context.Context, s coord.Session) error { return fixture.ErrOf(s.Mutex(path).Lock(ctx)) },
		"Participants": func(ctx context.Context, s coord.Session) error {
			return fixture.ErrOf(s.Mutex(path).Participants(ctx))
		},
		"Watch": func(ctx context.Context, s coord.Session) (err error) {
			for _, err = range s.Nodes().Watch(ctx, path) {
				break
			}
			return err
		},
		"Observe": func(ctx context.Context, s coord.Session) (err error) {
			for _, err = range s.Mutex(path).Observe(ctx) {
				break
			}
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testserver.Shared(t, testserver.Consul))
			s.Must(fixture.ErrOf(s.Open().Mutex(path).Lock(s.Ctx)))
			s.stage(refusing)
			s.WantErr(call(s.Ctx, s.relayed()), coord.ErrRefused, "invalid key name")
		})
	}
}

func TestOwnKeysPassTheStrictestRule(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	// A join with no answer makes the session write its epoch key too.
	unanswered := times(1, "/v1/txn", answering("", http.StatusBadGateway, ""))
	s.stage(func(w http.ResponseWriter, r *http.Request) bool {
		var steps []struct{ KV struct{ Key string } }
		_ = json.Unmarshal(bodyOf(r), &steps) // Only a transaction has any.
		for _, step := range steps {
			if !legalKey(step.KV.Key) {
				t.Errorf("a transaction has the key %q", step.KV.Key)
			}
		}
		if strictKeys(w, r) {
			t.Errorf("%s is refused", r.URL.Path)
			return true
		}
		return unanswered(w, r)
	})
	const path = "/jobs/nightly-1_a.b"
	holder, waiter := s.relayed(), s.relayed()
	hold, err := holder.Mutex(path).Lock(s.Ctx)
	s.Must(err)
	acquired := make(chan error, 1)
	s.Go(func() { acquired <- fixture.ErrOf(waiter.Mutex(path).Lock(s.Ctx)) })
	s.AwaitLine(holder.Mutex(path), 2)
	s.Must(hold.Release())
	s.Must(fixture.Receive(s.Fixture, acquired, "the hand-off"))
	s.Must(fixture.ErrOf(holder.Nodes().Create(s.Ctx, "/queue", nil)))
	s.Must(fixture.ErrOf(holder.Nodes().Create(s.Ctx, "/queue/item-", nil, coord.Sequential)))
	s.Must(holder.Nodes().DeleteTree(s.Ctx, "/queue"))
}

func TestLimitedReadsAndWaitsGoOn(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	holder, waiter := s.Open().Mutex("/lock"), s.relayed()
	hold, err := holder.Lock(s.Ctx)
	s.Must(err)
	limit := answering("", http.StatusServiceUnavailable, leaderLimit)
	s.stage(times(3, "/v1/kv/", limit))
	s.WantErr(fixture.ErrOf(waiter.Nodes().Get(s.Ctx, "/node")), coord.ErrNoNode)

	s.stage(times(3, "/v1/kv/", limit))
	acquired := make(chan error, 1)
	s.Go(func() { acquired <- fixture.ErrOf(waiter.Mutex("/lock").Lock(s.Ctx)) })
	s.AwaitLine(holder, 2)
	s.Must(hold.Release())
	s.Must(fixture.Receive(s.Fixture, acquired, "the hand-off"))
}

func TestClassOfAFailedOpen(t *testing.T) {
	t.Parallel()
	t.Run("a check that the node lacks", func(t *testing.T) {
		s := newScene(t, testserver.Shared(t, testserver.Consul))
		s.stage(answering("/v1/session/create", 500, viaAgent+"Missing check 'serfHealth' registration"))
		s.WantErr(fixture.ErrOf(s.TryOpenURL(s.relayURL())), coord.ErrRefused, "serfHealth")
	})
	t.Run("a node that is deregistered again", func(t *testing.T) {
		s := newScene(t, testserver.Shared(t, testserver.Consul))
		s.stage(times(2, "/v1/session/create", answering("", 500, "apply failed: Missing node registration")))
		s.relayed()
	})
}
