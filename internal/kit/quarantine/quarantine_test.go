package quarantine

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord/driver"
)

func TestAPeriodEndsWithItsLongestExtension(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p Period
		if err := p.Err(); err != nil {
			t.Fatal(err)
		}
		began := time.Now()
		p.Extend(time.Minute)
		p.Extend(time.Second)
		brief, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		if err := p.Await(brief); !errors.Is(err, driver.ErrUnavailable) {
			t.Fatalf("a wait that was cut short has returned %v", err)
		}
		time.AfterFunc(28*time.Second, func() { p.Extend(time.Minute) })
		if err := p.Await(t.Context()); err != nil || time.Since(began) != 90*time.Second {
			t.Errorf("the wait has returned %v after %v", err, time.Since(began))
		}
	})
}
