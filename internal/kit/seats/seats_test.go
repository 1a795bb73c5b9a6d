package seats_test

import (
	"context"
	"testing"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/seats"
)

func TestSeatIsGivenOutAgainOnlyWhenSurelyEmpty(t *testing.T) {
	join := func(try int, err error) func(*seats.Chart) {
		return func(s *seats.Chart) { s.AfterJoin(driver.JoinRequest{ID: "a", Try: try}, err) }
	}
	leave := func(err error) func(*seats.Chart) {
		return func(s *seats.Chart) { s.AfterLeave(driver.Entry{ID: "a"}, err) }
	}
	for _, c := range []struct {
		name  string
		event func(*seats.Chart)
		empty bool
	}{
		{"joined", join(0, nil), false},
		{"join in doubt", join(0, context.Canceled), false},
		{"second join refused", join(1, driver.ErrRefused), false},
		{"only join refused", join(0, driver.ErrRefused), true},
		{"leave in doubt", leave(context.Canceled), false},
		{"leave not sent", leave(driver.ErrUnavailable), false},
		{"left", leave(nil), true},
		{"found gone", leave(driver.ErrNoEntry), true},
	} {
		var chart seats.Chart
		a, b := chart.Take("a"), chart.Take("b")
		c.event(&chart)
		next := chart.Take("next")
		if (next == a) != c.empty || next == b || a == b {
			t.Errorf("%s: seat %d follows %d and %d", c.name, next, a, b)
		}
		c.event(&chart)
		if last := chart.Take("last"); last == a || last == b || last == next {
			t.Errorf("%s, twice: seat %d follows %d, %d and %d", c.name, last, a, b, next)
		}
		if chart.Take("b") != b {
			t.Errorf("%s: another try has another seat", c.name)
		}
	}
}
