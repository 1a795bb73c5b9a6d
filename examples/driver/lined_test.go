package lined

import (
	"context"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance"
	"github.com/coord/coord/driver"

	"example.com/lined/server"
)

func TestConformance(t *testing.T) {
	service := server.New()
	web := httptest.NewServer(service)
	defer web.Close()

	conformance.Run(t, conformance.Harness{
		Driver: backend{},
		Addrs:  []string{web.Listener.Addr().String()},
		Config: driver.Config{SessionTimeout: 10 * time.Second}, // Room for a busy machine.
		ExpireLease: func(_ context.Context, l driver.Lease, _ conformance.Entry) error {
			service.Expire(l.(*lease).id)
			return nil
		},
		DeleteEntry: func(_ context.Context, e conformance.Entry) error {
			service.Delete(e.Namespace+e.Path, e.Token)
			return nil
		},
	})
}

func TestOpenByURL(t *testing.T) {
	web := httptest.NewServer(server.New())
	defer web.Close()
	session, err := coord.Open(t.Context(), "lined://"+web.Listener.Addr().String()+"/billing")
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	if _, err := session.Mutex("/run").TryLock(t.Context()); err != nil {
		t.Fatal(err)
	}
}
