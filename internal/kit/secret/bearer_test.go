package secret_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord/internal/kit/secret"
)

// A vault answers after a second, with the token that it had when it was asked.
type vault struct {
	token atomic.Value
	asked atomic.Int32
}

func (v *vault) ask(context.Context) (string, error) {
	v.asked.Add(1)
	token, _ := v.token.Load().(string)
	time.Sleep(time.Second)
	return token, nil
}

func newBearer(t *testing.T) (*secret.Bearer, *vault) {
	v := new(vault)
	v.token.Store("old")
	b, err := secret.NewBearer("", secret.File{}, v.ask)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(b.Close)
	wantToken(t, b, "old")
	return b, v
}

func wantToken(t *testing.T, b *secret.Bearer, want string) {
	t.Helper()
	if token, err := b.Current(t.Context()); token != want || err != nil {
		t.Fatalf("got %q with the error %v, want %q", token, err, want)
	}
}

func TestDenialFindsTheNewToken(t *testing.T) {
	for name, age := range map[string]time.Duration{"just after a fetch": 0, "during a fetch": time.Hour} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, v := newBearer(t)
				time.Sleep(age)
				wantToken(t, b, "old")
				synctest.Wait()
				v.token.Store("new")
				if !b.Replaced(t.Context(), "old") {
					t.Fatal("the new token was missed")
				}
				wantToken(t, b, "new")
			})
		})
	}
}

func TestDenialsShareTheirFetches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, v := newBearer(t)
		var denied sync.WaitGroup
		for range 100 {
			denied.Go(func() {
				if b.Replaced(t.Context(), "old") {
					t.Error("the token is said to be replaced")
				}
			})
		}
		if denied.Wait(); v.asked.Load() > 3 {
			t.Errorf("the function was called %d times", v.asked.Load())
		}
	})
}
