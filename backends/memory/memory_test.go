package memory_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
)

func open(t *testing.T, url string) coord.Session {
	t.Helper()
	s, err := coord.Open(t.Context(), url)
	want(t, "Open", err, nil)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func lock(t *testing.T, s coord.Session) coord.Hold {
	t.Helper()
	hold, err := s.Mutex("/a").TryLock(t.Context())
	want(t, "TryLock", err, nil)
	return hold
}

func want(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func wantState(t *testing.T, s coord.Session, want coord.State) {
	t.Helper()
	if got := s.State(); got != want {
		t.Fatalf("the session is %v, want %v", got, want)
	}
}

func TestSessionsShareAStoreByName(t *testing.T) {
	url := memory.NewURL()
	lock(t, open(t, url))
	_, err := open(t, strings.ToUpper(url)+"/").Mutex("/a").TryLock(t.Context())
	want(t, "the same name", err, coord.ErrLocked)
	lock(t, open(t, url+"/namespace"))
	lock(t, open(t, memory.NewURL()))
}

func TestAStoreOutlastsABubble(t *testing.T) {
	url := memory.NewURL()
	var last uint64
	for _, wantErr := range []error{nil, coord.ErrExists} {
		synctest.Test(t, func(t *testing.T) {
			s := open(t, url)
			_, err := s.Nodes().Create(t.Context(), "/n", nil)
			want(t, "Create", err, wantErr)
			token := lock(t, s).Token()
			if token <= last {
				t.Errorf("token %d follows %d", token, last)
			}
			last = token
			time.Sleep(time.Minute)
		})
	}
}

func TestALeaseClosedWhileDisconnectedIsLeftToExpire(t *testing.T) {
	url := memory.NewURL()
	synctest.Test(t, func(t *testing.T) {
		s := open(t, url)
		lock(t, s)
		memory.Disconnect(s)
		want(t, "Close", s.Close(), coord.ErrUnavailable)
		mutex := open(t, url).Mutex("/a")
		_, err := mutex.TryLock(t.Context())
		want(t, "TryLock", err, coord.ErrLocked)
		_, err = mutex.Lock(t.Context())
		want(t, "Lock", err, nil)
	})
}

func TestDisconnect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		url := memory.NewURL()
		s, rival := open(t, url), open(t, url)
		hold := lock(t, s)

		memory.Disconnect(s)
		wantState(t, s, coord.Suspended)
		time.Sleep(s.Timeout() / 2)
		memory.Reconnect(s)
		synctest.Wait()
		wantState(t, s, coord.Reconnected)
		time.Sleep(time.Hour)
		want(t, "after a short outage", hold.Err(), nil)

		memory.Disconnect(s)
		_, err := rival.Mutex("/a").Lock(t.Context())
		want(t, "the rival", err, nil)
		want(t, "after a long outage", context.Cause(hold.Context()), coord.ErrLost)
		wantState(t, s, coord.Lost)
		memory.Reconnect(s)
		time.Sleep(time.Second)
		wantState(t, s, coord.Reconnected)
	})
}

// This runs outside a bubble, where nothing else would make the calls wait.
func TestExpireHasDoneItsWorkWhenItReturns(t *testing.T) {
	url := memory.NewURL()
	s, rival := open(t, url), open(t, url)
	for range 100 {
		hold := lock(t, s)
		_, err := s.Nodes().Create(t.Context(), "/n", nil, coord.Ephemeral)
		want(t, "Create", err, nil)
		memory.Expire(s)
		want(t, "the hold", context.Cause(hold.Context()), coord.ErrLost)
		_, err = rival.Nodes().Get(t.Context(), "/n")
		want(t, "the node", err, coord.ErrNoNode)
		want(t, "Release", lock(t, rival).Release(), nil)
	}
}

func TestFaultsMayFollowEachOtherAtOnce(t *testing.T) {
	s := open(t, memory.NewURL())
	for range 300 {
		memory.Expire(s)
		memory.Disconnect(s)
		if state := s.State(); state != coord.Suspended && state != coord.Lost {
			t.Fatalf("a disconnected session is %v", state)
		}
		memory.Reconnect(s)
	}
	lock(t, s)
}

func TestDeleteEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		url := memory.NewURL()
		s := open(t, url+"/app")
		hold := lock(t, s)
		if memory.DeleteEntry(s, "/a", hold.Token()+1) || memory.DeleteEntry(s, "/b", hold.Token()) ||
			memory.DeleteEntry(open(t, url), "/a", hold.Token()) {
			t.Fatal("an entry that is not there was deleted")
		}
		if !memory.DeleteEntry(s, "/a/", hold.Token()) {
			t.Fatal("the entry was not found")
		}
		<-hold.Context().Done()
		want(t, "Release", hold.Release(), coord.ErrLost)
		wantState(t, s, coord.Connected)
	})
}

func TestValuesAreCopied(t *testing.T) {
	nodes, data := open(t, memory.NewURL()).Nodes(), []byte("kept")
	_, err := nodes.Create(t.Context(), "/n", data)
	want(t, "Create", err, nil)
	for range 2 {
		clear(data)
		node, err := nodes.Get(t.Context(), "/n")
		if data = node.Data; err != nil || string(data) != "kept" {
			t.Fatalf("got %q, %v", data, err)
		}
	}
}
