package onecluster

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord/driver"
)

// A network has the cluster of each address that answers. All others are silent.
type network struct {
	*Check
	clusters sync.Map
	answers  atomic.Int32
}

func onNetwork(t *testing.T, clusters map[string]string, test func(*testing.T, *network)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		n := &network{}
		for addr, cluster := range clusters {
			n.clusters.Store(addr, cluster)
		}
		n.Check = New(func(ctx context.Context, host Host) (string, error) {
			if cluster, ok := n.clusters.Load(host.Addr); ok {
				n.answers.Add(1)
				return cluster.(string), nil
			}
			<-ctx.Done()
			return "", ctx.Err()
		})
		n.lookUp = func(_ context.Context, name string) ([]string, error) { return strings.Split(name, "+"), nil }
		defer n.Close()
		test(t, n)
	})
}

func wantRefusal(t *testing.T, err error, text string) {
	t.Helper()
	if !errors.Is(err, driver.ErrRefused) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want a refusal with %s", err, text)
	}
}

func wantNil(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestHostsThatDisagreeAreNamed(t *testing.T) {
	onNetwork(t, map[string]string{"a:1": "x", "b:1": "y", "c:1": "x"}, func(t *testing.T, n *network) {
		wantRefusal(t, n.Await(t.Context(), []string{"a:1", "b:1", "c:1"}), `"x" has a:1 and c:1, but "y" has b:1`)
	})
}

func TestEachAddressOfANameIsAsked(t *testing.T) {
	onNetwork(t, map[string]string{"a:1": "x", "b:1": "y"}, func(t *testing.T, n *network) {
		wantRefusal(t, n.Await(t.Context(), []string{"a+b:1"}), `"y" has a+b:1 at b:1`)
	})
}

func TestADeadAddressCostsTheOthersNoQuestions(t *testing.T) {
	onNetwork(t, map[string]string{"a:1": "x"}, func(t *testing.T, n *network) {
		wantNil(t, n.Await(t.Context(), []string{"a+b:1"}))
		if time.Sleep(10 * patience); n.answers.Load() != 1 {
			t.Errorf("the live address was asked %d times", n.answers.Load())
		}
	})
}

func TestLoneAddressIsNotAsked(t *testing.T) {
	onNetwork(t, nil, func(t *testing.T, n *network) {
		began := time.Now()
		if wantNil(t, n.Await(t.Context(), []string{"a:1"})); time.Since(began) > 0 {
			t.Error("it waited for the host")
		}
	})
}

func TestSilentHostIsCheckedWhenItAnswers(t *testing.T) {
	onNetwork(t, map[string]string{"a:1": "x"}, func(t *testing.T, n *network) {
		began := time.Now()
		if wantNil(t, n.Await(t.Context(), []string{"a:1", "b:1"})); time.Since(began) != minGrace {
			t.Errorf("it waited for %v", time.Since(began))
		}
		n.clusters.Store("b:1", "y")
		time.Sleep(3 * patience)
		wantRefusal(t, n.Err(), `"y" has b:1`)
		n.clusters.Delete("b:1")
		time.Sleep(3 * patience)
		wantNil(t, n.Err())
	})
}

func TestOutageLeadsToNoOtherCluster(t *testing.T) {
	onNetwork(t, map[string]string{"a:1": "x"}, func(t *testing.T, n *network) {
		hosts := []string{"a:1", "b:1"}
		wantNil(t, n.Await(t.Context(), hosts))
		n.clusters.Delete("a:1")
		n.clusters.Store("b:1", "y")
		wantRefusal(t, n.Admit("b:1", "y"), `"x" has a:1`)
		for range 2 {
			wantRefusal(t, n.Await(t.Context(), hosts), `"x" has a:1`)
			time.Sleep(3 * patience)
		}
		n.clusters.Store("a:1", "y")
		wantNil(t, n.Await(t.Context(), hosts))
	})
}

func TestSilentHostsLeaveTimeToOpen(t *testing.T) {
	onNetwork(t, map[string]string{"a:1": "x"}, func(t *testing.T, n *network) {
		for _, hosts := range [][]string{{"a:1", "b:1"}, {"b:1", "c:1"}} {
			ctx, cancel := context.WithTimeout(t.Context(), minGrace/2)
			wantNil(t, n.Await(ctx, hosts))
			wantNil(t, ctx.Err())
			cancel()
		}
	})
}
