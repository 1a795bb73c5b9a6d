package seats_test

import (
	"errors"
	"slices"
	"strconv"
	"testing"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/seats"
)

func TestASweepRemovesOnlyStrays(t *testing.T) {
	var chart seats.Chart
	sit := func(id, key string) error {
		chart.Take(id)
		return chart.Sit(id, key)
	}
	leave := func(id string) { chart.AfterLeave(driver.Entry{ID: id}, nil) }
	if err := errors.Join(sit("1", "stray"), sit("2", "held"), sit("3", "leaves meanwhile"), sit("4", "used again")); err != nil {
		t.Fatal(err)
	}
	leave("1")
	leave("4")

	errNoReply := errors.New("no reply")
	var removed []string
	err := chart.Sweep(func([]string) ([]string, error) {
		leave("3")
		return []string{"stray", "held", "leaves meanwhile", "used again"}, sit("5", "used again")
	}, func(key string) error {
		removed = append(removed, key)
		return errNoReply
	})
	if !errors.Is(err, errNoReply) {
		t.Errorf("got %v, want the error of the delete", err)
	}
	if err := sit("6", "stray"); !errors.Is(err, driver.ErrUnavailable) {
		t.Errorf("a join on a key whose delete may yet land got %v, want ErrUnavailable", err)
	}

	err = chart.Sweep(func([]string) ([]string, error) { return nil, nil }, func(key string) error {
		removed = append(removed, key)
		return nil
	})
	if err := errors.Join(err, sit("6", "stray")); err != nil || !slices.Equal(removed, []string{"stray", "stray"}) {
		t.Errorf("removed %q with the error %v, want the stray twice", removed, err)
	}
}

func TestAChartStaysSmallWithoutASweep(t *testing.T) {
	const entries = 100_000
	var chart seats.Chart
	for i := range entries {
		id := strconv.Itoa(i)
		if seat, err := chart.Take(id), chart.Sit(id, id); seat != 0 || err != nil {
			t.Fatalf("entry %d has the seat %d, and the error %v", i, seat, err)
		}
		chart.AfterLeave(driver.Entry{ID: id}, nil)
	}
	remembered := entries
	err := chart.Sweep(func(left []string) ([]string, error) {
		remembered = len(left)
		return nil, nil
	}, nil)
	if err != nil || remembered == entries {
		t.Errorf("the chart remembers %d keys, and the sweep's error is %v", remembered, err)
	}
}
