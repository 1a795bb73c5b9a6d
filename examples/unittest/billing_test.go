package unittest

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
)

var accounts = []string{"1001", "1002", "1003"}

func open(t *testing.T) coord.Session {
	session, err := coord.Open(t.Context(), memory.NewURL())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { session.Close() })
	return session
}

func TestBillStopsWhenTheLockIsLost(t *testing.T) {
	session, charged := open(t), 0
	err := Bill(t.Context(), session, accounts, func(string) {
		charged++
		memory.Expire(session)
	})
	if !errors.Is(err, coord.ErrLost) || charged != 1 {
		t.Errorf("charged %d accounts and got %v, want 1 and ErrLost", charged, err)
	}
}

// Under synctest the sleeps take no real time.
func TestBillRidesOutShortOutages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		session, charged := open(t), 0
		err := Bill(t.Context(), session, accounts, func(string) {
			charged++
			memory.Disconnect(session)
			time.Sleep(session.Timeout() / 4)
			memory.Reconnect(session)
			time.Sleep(time.Minute)
		})
		if err != nil || charged != len(accounts) {
			t.Errorf("charged %d accounts and got %v, want all and no error", charged, err)
		}
	})
}
