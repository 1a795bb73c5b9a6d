package longlines

import "testing"

func TestTheLastListingCounts(t *testing.T) {
	var s Set
	for _, c := range []struct {
		listed, length int
		crowded        bool
	}{
		{Threshold + 1, Threshold + 1, true},
		{Threshold, 0, true},
		{CrowdThreshold, 0, false},
	} {
		if s.Listed("/a", c.listed); s.Length("/a") != c.length || s.Crowded("/a") != c.crowded {
			t.Errorf("after a listing of %d, the length is %d and crowded is %v", c.listed, s.Length("/a"), s.Crowded("/a"))
		}
	}
}
