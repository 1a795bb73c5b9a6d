package hosts

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

var errDown = errors.New("down")

// find searches hosts that are Live, Down, Silent, or answer Too late.
func find(ctx context.Context, hosts string, first int) (host int, discarded []int, _ Failures) {
	_, host, failures := Find(ctx, Search{First: first, Count: len(hosts), HeadStart: time.Second}, func(ctx context.Context, host int) (int, error) {
		switch hosts[host] {
		case 'D':
			return 0, fmt.Errorf("%d is %w", host, errDown)
		case 'S':
			<-ctx.Done()
			return 0, ctx.Err()
		case 'T':
			<-ctx.Done()
		}
		return host, nil
	}, func(host int) { discarded = append(discarded, host) })
	return host, discarded, failures
}

func TestFindGoesRoundPastSilentHosts(t *testing.T) {
	for _, c := range []struct {
		hosts       string
		first, want int
		took        time.Duration
		discarded   []int
	}{
		{hosts: "LLL", first: 1, want: 1},
		{hosts: "LLL", first: 5, want: 2},
		{hosts: "LDD", first: 1, want: 0},
		{hosts: "SLS", first: 2, want: 1, took: 2 * time.Second},
		{hosts: "LT", first: 1, want: 0, took: time.Second, discarded: []int{1}},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			host, discarded, failures := find(t.Context(), c.hosts, c.first)
			if failures != nil || host != c.want || time.Since(began) != c.took || !slices.Equal(discarded, c.discarded) {
				t.Errorf("%+v: found %d after %v, discarded %v, and failed with %v", c, host, time.Since(began), discarded, failures)
			}
		})
	}
}

func TestFailuresSpeakForEveryHost(t *testing.T) {
	if _, _, failures := find(t.Context(), "DD", 1); failures.Error() != "1 is down; 0 is down" || !errors.Is(failures, errDown) {
		t.Errorf("got %q", failures)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, _, failures := find(ended, "DL", 0); len(failures) != 2 || !errors.Is(failures[1], context.Canceled) {
		t.Errorf("a host that was never tried has left %q", failures)
	}
	if _, _, failures := find(t.Context(), "", 0); failures == nil {
		t.Error("a search of no hosts has succeeded")
	}
}

func TestOneFailureMovesARouteOnce(t *testing.T) {
	type link struct {
		ctx  context.Context
		host int
	}
	r := Route[link]{Open: func(ctx context.Context, _ context.CancelFunc, host int) *link { return &link{ctx, host} }}
	session, end := context.WithCancel(t.Context())
	defer end()
	first := r.Current(session)
	if first.host != 0 || r.Current(session) != first || !r.Leave(first, 1) {
		t.Fatal("the route has not stayed with its first link")
	}
	second := r.Current(session)
	if r.Leave(first, 2) || r.Current(session) != second || second.host != 1 {
		t.Error("a second report of one failure has moved the route")
	}
	if r.Prefer(1) != nil || r.Prefer(2) != second || r.Current(session).host != 2 {
		t.Error("Prefer has not left exactly the link to another host")
	}
	if end(); r.Current(session).ctx.Err() == nil {
		t.Error("a link has outlasted its session")
	}
}
