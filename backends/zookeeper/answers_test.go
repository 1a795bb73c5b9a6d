package zookeeper_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coord/coord/backends/zookeeper"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

func TestALeaseResumesOnlyOnItsTerms(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*hello)
		want   error
	}{
		"the same":        {func(*hello) {}, nil},
		"a longer one":    {func(h *hello) { h.Millis *= 2 }, nil},
		"expired":         {func(h *hello) { h.Session, h.Millis = 0, 0 }, driver.ErrLeaseGone},
		"another session": {func(h *hello) { h.Session++ }, driver.ErrLeaseGone},
		"a shorter one":   {func(h *hello) { h.Millis-- }, driver.ErrLeaseGone},
		"no timeout":      {func(h *hello) { h.Millis = 0 }, driver.ErrLeaseGone},
		"a negative one":  {func(h *hello) { h.Millis = -1 }, driver.ErrLeaseGone},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := &fake{reply: hangUp, hello: func(n int32, _ string, _ int64) (hello, bool) {
				h := welcome
				if n > 1 {
					c.change(&h)
				}
				return h, false
			}}
			lease, news := server.open(t, 1)
			_ = join(t, lease) // The server hangs up.
			if got := afterBreak(t, news); !errors.Is(got, c.want) {
				t.Errorf("the lease reports %v, want %v", got, c.want)
			}
		})
	}
}

// afterBreak returns the news that follows the first broken connection.
func afterBreak(t *testing.T, news <-chan error) error {
	ctx := patient(t)
	for broken := false; ; {
		select {
		case err := <-news:
			if broken {
				return err
			}
			broken = err != nil
		case <-ctx.Done():
			t.Fatal("the lease has no news")
		}
	}
}

func TestOpenLeasePassesOverServersThatDoNotServe(t *testing.T) {
	for name, change := range map[string]func(*hello){
		"read-only":         func(h *hello) { h.ReadOnly = true },
		"Keeper, no leader": func(h *hello) { h.Protocol = 42 },
		"no session":        func(h *hello) { h.Session = 0 },
		"no timeout":        func(h *hello) { h.Millis = 0 },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := &fake{reply: hangUp, hello: func(_ int32, addr string, _ int64) (hello, bool) {
				h := welcome
				if addr != "127.0.0.3:2181" {
					h.Millis /= 2
					change(&h)
				}
				return h, false
			}}
			if lease, _ := server.open(t, 3); lease.Timeout() != time.Minute {
				t.Errorf("the lease has the first server's timeout, %v", lease.Timeout())
			}
		})
	}
}

// A handshake that is given up may still arrive, and take the session from its link.
func TestSilentServersAreNeverAskedToResume(t *testing.T) {
	t.Parallel()
	var broken atomic.Bool
	var silenced atomic.Int32
	server := &fake{
		reply: func(op int32) int32 {
			if op == opCreate {
				broken.Store(true)
			}
			return 0
		},
		hello: func(_ int32, addr string, session int64) (hello, bool) {
			silent := broken.Load() && silenced.Add(1) <= 2
			if silent && session != 0 {
				t.Errorf("the silent server %s was asked to resume the session", addr)
			}
			return welcome, silent
		},
	}
	lease, news := server.open(t, 5)
	_ = join(t, lease)
	if err := afterBreak(t, news); err != nil {
		t.Errorf("the lease reports %v, want it to resume", err)
	}
}

// If the answer to that handshake were lost, the server could end the lease before its deadline.
func TestAServerThatGrantsLessIsNeverAskedToResume(t *testing.T) {
	t.Parallel()
	var lowered atomic.Bool
	var handshakes atomic.Int32
	server := &fake{reply: hangUp, hello: func(_ int32, _ string, session int64) (hello, bool) {
		h := welcome
		if lowered.Load() && handshakes.Add(1) <= 2 { // The first two to be tried.
			h.Millis /= 2
			if session != 0 {
				t.Error("a server that grants half the timeout was asked to resume the session")
			}
		}
		return h, false
	}}
	lease, news := server.open(t, 3)
	lowered.Store(true)
	_ = join(t, lease)
	if err := afterBreak(t, news); err != nil {
		t.Errorf("the lease reports %v, want it to resume", err)
	}
}

func TestEachErrorCodeHasItsClass(t *testing.T) {
	for class, codes := range map[error][]int32{
		nil:                       {-1, -2, -3, -4, -5, -7, -100, -116, -117, -122, -999}, // an unknown outcome
		driver.ErrUnavailable:     {-13, -14, -118, -119, -127},
		driver.ErrRefused:         {-6, -8, -113, -114, -120, -121, -123, -125, -128},
		driver.ErrDenied:          {-102, -115, -124},
		driver.ErrLeaseGone:       {-12, -112},
		driver.ErrNoParent:        {-101},
		driver.ErrBadVersion:      {-103},
		driver.ErrEphemeralParent: {-108},
		driver.ErrExists:          {-110},
		driver.ErrNotEmpty:        {-111},
	} {
		for _, code := range codes {
			t.Run(fmt.Sprint(code), func(t *testing.T) {
				t.Parallel()
				lease, _ := (&fake{reply: func(int32) int32 { return code }}).open(t, 1)
				_, err := lease.(driver.Nodes).Create(patient(t), "/a/b", driver.CreateRequest{Ephemeral: true})
				if driverr.InDoubt(err) != (class == nil) || class != nil && !errors.Is(err, class) {
					t.Errorf("the error is %v, want the class %v", err, class)
				}
			})
		}
	}
}

func TestJoinGivesUpOnAPathThatKeepsVanishing(t *testing.T) {
	t.Parallel()
	var creates atomic.Int32
	lease, _ := (&fake{reply: func(op int32) int32 {
		if op == opCreateContainer {
			return -110 // It exists.
		}
		if op == opCreate && creates.Add(1) > 100 {
			return -8
		}
		return -101 // It does not.
	}}).open(t, 1)
	if err := join(t, lease); !errors.Is(err, driver.ErrUnavailable) {
		t.Errorf("after %d creates the error is %v, want ErrUnavailable", creates.Load(), err)
	}
}

func TestRedialsBackOffFromAServerThatHangsUpAfterTheHandshake(t *testing.T) {
	t.Parallel()
	ctx, sixth := context.WithCancel(patient(t))
	server := &fake{hello: func(n int32, _ string, _ int64) (hello, bool) {
		if n == 6 {
			sixth()
		}
		return welcome, false
	}}
	start := time.Now()
	// It succeeds only if it happens to see one of the connections.
	if lease, err := server.connect(t, 1).OpenLease(ctx, func(error) {}); err == nil {
		defer lease.Close(ctx)
	}
	<-ctx.Done()
	if took := time.Since(start); took < 500*time.Millisecond || server.dials.Load() < 6 {
		t.Errorf("%d connections took %v", server.dials.Load(), took)
	}
}

func TestBadBudgetsAreRefused(t *testing.T) {
	cfg := driver.Config{SessionTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler)}
	if _, err := zookeeper.FromSettings(zookeeper.Settings{Servers: []string{"a"}, MaxEphemeralBytes: -1}).Connect(cfg); err == nil {
		t.Error("a negative setting is accepted")
	}
	for _, text := range []string{"", "0", "-1", "4MB", "1e9", "99999999999999999999"} {
		cfg.Params = map[string]string{"max_ephemeral_bytes": text}
		_, err := zookeeper.FromSettings(zookeeper.Settings{Servers: []string{"a"}}).Connect(cfg)
		if err == nil || !strings.Contains(err.Error(), "max_ephemeral_bytes") {
			t.Errorf("for %q the error is %v", text, err)
		}
	}
}
