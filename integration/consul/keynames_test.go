package consul

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/discovery"
	"github.com/coord/coord/recipes/queue"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// strictScene's relay plays Consul 1.21.5. A session that goes past it plays a host that
// has not been upgraded.
func strictScene(t *testing.T) *scene {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	s.stage(strictKeys)
	return s
}

func TestDiscoveryWhereKeysAreChecked(t *testing.T) {
	s := strictScene(t)
	register := func(session coord.Session, port int) *discovery.Registration {
		registry, err := discovery.New(session, "/services")
		s.Must(err)
		registration, err := registry.Register(s.Ctx, discovery.Instance{Name: "api", ID: "a", Address: "192.0.2.1", Port: port})
		s.Must(err)
		s.Cleanup(func() { _ = registration.Close() })
		return registration
	}
	client, err := discovery.New(s.relayed(), "/services")
	s.Must(err)
	awaitPorts := func(want ...int) {
		for instances, err := range client.Watch(s.Ctx, "api") {
			s.Must(err)
			if slices.EqualFunc(instances, want, func(in discovery.Instance, port int) bool { return in.Port == port }) {
				return
			}
		}
		t.Fatalf("the ports were never %v", want)
	}

	last := register(s.relayed(), 1)
	awaitPorts(1)
	for i, session := range []coord.Session{s.Open(), s.relayed()} {
		next := register(session, 2+i)
		fixture.Receive(s.Fixture, last.Done(), "the end of the displaced registration")
		s.WantErr(last.Err(), discovery.ErrDisplaced)
		awaitPorts(2 + i)
		last = next
	}
	s.Must(last.Close())
	awaitPorts()
}

func TestDelayQueueWhereKeysAreChecked(t *testing.T) {
	s := strictScene(t)
	q, err := queue.NewDelay(s.relayed(), "/queue")
	s.Must(err)
	s.Must(q.Put(s.Ctx, []byte("work"), time.Now()))
	item, err := q.Take(s.Ctx)
	s.Must(err)
	s.Must(item.Ack(s.Ctx))
	if left, err := s.Open().Nodes().Children(s.Ctx, "/queue"); err != nil || len(left) > 0 {
		t.Errorf("the queue has %q, with the error %v", left, err)
	}
}

func TestAnyPathWhereKeysAreChecked(t *testing.T) {
	for _, name := range []string{"a b", "a:8080", "a..b", ".~", "é", coord.EscapeSegment("a/b")} {
		t.Run(name, func(t *testing.T) {
			s := strictScene(t)
			nodes, path := s.relayed().Nodes(), "/nodes/"+name
			for _, neighbour := range []string{"/nodes/a/x", path + "x/y"} {
				s.Must(fixture.ErrOf(nodes.Create(s.Ctx, neighbour, nil, coord.CreateParents)))
			}
			s.WantErr(fixture.ErrOf(nodes.Get(s.Ctx, path)), coord.ErrNoNode)
			awaitCache := s.Cache(s.relayed(), path)
			s.Must(fixture.ErrOf(nodes.Create(s.Ctx, path+"/b/c", []byte("1"), coord.CreateParents)))
			awaitCache(fmt.Sprintf("map[%s: %[1]s/b: %[1]s/b/c:1]", path))
			if children, err := nodes.Children(s.Ctx, path); err != nil || !slices.Equal(children, []string{"b"}) {
				t.Errorf("the children are %q, with the error %v", children, err)
			}
			s.Must(nodes.DeleteTree(s.Ctx, path))
			awaitCache("map[]")

			path = "/locks/" + name
			holder := s.relayed().Mutex(path)
			hold, err := holder.Lock(s.Ctx)
			s.Must(err)
			waiter, acquired := s.relayed().Mutex(path), make(chan error, 1)
			s.Go(func() { acquired <- fixture.ErrOf(waiter.Lock(s.Ctx)) })
			s.AwaitLine(holder, 2)
			s.Must(s.Server.DeleteEntry(s.Ctx, s.Namespace, path, hold.Token()))
			fixture.Receive(s.Fixture, hold.Context().Done(), "the end of the deleted hold")
			s.Must(fixture.Receive(s.Fixture, acquired, "the hand-off"))
		})
	}
}

// A listing leaves out what a token may not read, where a get of the key is denied.
func TestHiddenEntryIsNotGoneWhereKeysAreChecked(t *testing.T) {
	t.Parallel()
	server := testserver.New(t, testserver.Consul, testserver.Options{Secure: true})
	s, issued := newScene(t, server), server.Credentials()
	s.proxy = httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: server.Addr()})
	s.proxy.Transport = &http.Transport{TLSClientConfig: issued.TLSConfig(), DisableKeepAlives: true}
	operator := s.ConsulClient().ACL()
	policy, _, err := operator.PolicyCreate(&api.ACLPolicy{Name: "hiding", Rules: `key_prefix "` + s.Namespace[1:] + `/_coord/lines/" { policy = "deny" }`}, nil)
	s.Must(err)
	blind, _, err := operator.TokenCreate(&api.ACLToken{Policies: []*api.ACLTokenPolicyLink{{ID: policy.ID}}}, nil)
	s.Must(err)
	var listings atomic.Int32
	s.stage(func(w http.ResponseWriter, r *http.Request) bool {
		if text := r.URL.Path + string(bodyOf(r)); strings.Contains(text, "/_coord/lines/") && !strings.Contains(text, `"lock"`) {
			r.Header.Set("X-Consul-Token", blind.SecretID)
			if r.URL.Query().Has("recurse") {
				r.URL.RawQuery = "consistent&recurse" // It need not block.
				listings.Add(1)
			}
		}
		return strictKeys(w, r)
	})
	hold, err := s.OpenURL(s.relayURL("token=" + issued.Token)).Mutex("/a b").Lock(s.Ctx)
	s.Must(err)
	s.Eventually("the hold's entry to be asked about again", func() bool { return hold.Err() != nil || listings.Load() > 1 })
	s.Must(hold.Err())
	s.stage(strictKeys)
	s.Must(hold.Release())
}

func TestNamespaceThatIsRefusedFailsOpen(t *testing.T) {
	s := strictScene(t)
	url := testserver.Consul.URL([]string{s.addr}, s.Namespace+"~")
	s.WantErr(fixture.ErrOf(s.TryOpenURL(url)), coord.ErrRefused, "invalid key name")
}
