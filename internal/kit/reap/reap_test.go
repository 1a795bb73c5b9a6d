package reap

import (
	"testing"
	"time"
)

func TestAVigilCountsFromTheFirstSightOfAPulse(t *testing.T) {
	const s = time.Second
	var v Vigil[int]
	start := time.Now()
	for _, read := range []struct {
		what              string
		pulse             int
		at, timeout, left time.Duration
	}{
		{"a first pulse of zero", 0, 0, 10 * s, 10 * s},
		{"the same pulse", 0, 9 * s, 10 * s, s},
		{"a renewal at the last moment", 7, 10 * s, 10 * s, 10 * s},
		{"a shorter timeout with no renewal", 7, 12 * s, s, 8 * s},
		{"a lower pulse, as after a restore", 3, 19 * s, 5 * s, 5 * s},
		{"a whole timeout of one pulse", 3, 24 * s, 5 * s, 0},
	} {
		now := start.Add(read.at)
		if v.Saw(read.pulse, read.timeout, now); v.Left(now) != read.left {
			t.Errorf("%s leaves %v, want %v", read.what, v.Left(now), read.left)
		}
	}
}
