package zookeeper

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/coord/coord/recipes/discovery"
	"github.com/coord/coord/rig/fixture"
)

const (
	services = "/services"
	// details is the peer's own payload class, which is shaped as Spring Cloud's is.
	details = `{"@class":"Peer$Details","id":"application-1","name":"api","metadata":{"instance_status":"UP"}}`
)

// javaInstance is what the peer registers.
func javaInstance(id, payload string) discovery.Instance {
	in := discovery.Instance{
		Name: "api", ID: id, Address: "192.0.2.7", Port: 8080,
		URISpec: "{scheme}://{address}:{port}", Registered: time.UnixMilli(1700000000123),
	}
	if payload != "" {
		in.Payload = json.RawMessage(payload)
	}
	return in
}

func (s scene) registry() *discovery.Registry {
	registry, err := discovery.New(s.OpenWith(), services)
	s.Must(err)
	return registry
}

func (s scene) register(in discovery.Instance) *discovery.Registration {
	s.Helper()
	g, err := s.registry().Register(s.Ctx, in)
	s.Must(err)
	s.Cleanup(func() { s.Must(g.Close()) })
	return g
}

func (s scene) awaitInstances(want ...discovery.Instance) {
	s.Helper()
	var got []discovery.Instance
	var err error
	for got, err = range s.registry().Watch(s.Within(patience).Ctx, "api") {
		if s.Must(err); reflect.DeepEqual(got, want) {
			return
		}
	}
	s.Fatalf("the instances are still %+v, want %+v", got, want)
}

func TestJavaFindsOurInstances(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	java, in := s.curator(), javaInstance("go-1", details)
	g := s.register(in)
	const listed = "go-1|192.0.2.7|8080|null|Details(application-1, api, {instance_status=UP})|1700000000123|DYNAMIC|true|http://192.0.2.7:8080"
	fixture.Equal(t, "Java's list", java.do("service.query", services, "api"), listed)
	fixture.Equal(t, "Java's services", java.do("service.names", services), "[api]")
	provided := func() string { return java.do("service.provided", services, "api") }
	fixture.Equal(t, "what Java's provider has", provided(), listed)

	in.Port, in.SSLPort, in.URISpec = 0, 8443, "{scheme}://{address}:{ssl-port}/{[}x{]}"
	in.Extra = map[string]json.RawMessage{"weight": json.RawMessage("3")}
	for payload, want := range map[string]string{
		``: "null", `"téxt"`: "téxt", `7`: "7", `{"zone":"b"}`: "{zone=b}", `{"@class":"java.util.HashMap","zone":"c"}`: "{zone=c}",
		`["java.util.ArrayList",[1,2]]`: "[1, 2]",
	} {
		in.Payload = json.RawMessage(payload)
		s.Must(g.Update(s.Ctx, in))
		fixture.AwaitEqual(s.Within(patience), "what Java's provider has",
			"go-1|192.0.2.7|null|8443|"+want+"|1700000000123|DYNAMIC|true|https://192.0.2.7:8443/{x}", provided)
	}

	in.Payload = json.RawMessage(`[1,2]`) // The manual warns of this.
	s.Must(g.Update(s.Ctx, in))
	s.Eventually("Java to refuse a bare array", func() bool { return java.run("service.query", services, "api") != nil })

	in.Payload, in.Disabled = nil, true
	s.Must(g.Update(s.Ctx, in))
	fixture.AwaitEqual(s.Within(patience), "what Java's provider has", "", provided)
	s.Must(g.Close())
	fixture.AwaitEqual(s.Within(patience), "Java's list", "", func() string { return java.do("service.query", services, "api") })
}

func TestWeFindJavasInstances(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	java := s.curator()
	java.do("service.register", services, "a", "details", "DYNAMIC")
	java.do("service.register", services, "b", "map", "STATIC")
	java.do("service.register", services, "c", "téxt", "DYNAMIC_SEQUENTIAL")
	java.do("service.register", services, "d", "none", "disabled")
	want := []discovery.Instance{
		javaInstance("a", details), javaInstance("b", `{"@class":"java.util.HashMap","zone":"b"}`), javaInstance("c", `"téxt"`), javaInstance("d", ""),
	}
	want[3].Disabled = true
	got, err := s.registry().Instances(s.Ctx, "api")
	if s.Must(err); !reflect.DeepEqual(got, want) {
		t.Fatalf("the instances are %+v, want %+v", got, want)
	}

	java.do("service.update", services, "a", "new", "DYNAMIC")
	java.do("service.unregister", services, "d")
	s.awaitInstances(javaInstance("a", `"new"`), want[1], want[2])
}

func TestWeStoreCuratorsBytesAndOneFieldMore(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	stored := func() string {
		node, err := s.OpenWith().Nodes().Get(s.Ctx, services+"/api/a")
		s.Must(err)
		return string(node.Data)
	}
	s.curator().do("service.register", services, "a", "details", "DYNAMIC")
	theirs := stored()
	s.register(javaInstance("a", details))
	want := theirs[:len(theirs)-1] + `,"coord":{`
	if ours := stored(); len(ours) < len(want) || ours[:len(want)] != want {
		t.Errorf("we store\n%s\nand Curator stores\n%s", ours, theirs)
	}
}

func TestJavaTakesAnIDOver(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	// Ours is cut off meanwhile, so that it does not matter how slow Java is.
	proxy := fixture.Proxy(t, s.Server.Addr())
	registry, err := discovery.New(s.OpenAt([]string{proxy.Addr()}), services)
	s.Must(err)
	g, err := registry.Register(s.Ctx, javaInstance("a", `"go"`))
	s.Must(err)
	java := s.curator()
	proxy.Refuse()
	java.do("service.register", services, "a", "java", "DYNAMIC")
	proxy.Heal()

	fixture.Receive(s.Fixture, g.Done(), "our registration to end")
	s.WantErr(g.Err(), discovery.ErrDisplaced)
	s.Must(g.Close())
	s.awaitInstances(javaInstance("a", `"java"`))
}
