package kubernetes

import "testing"

func TestALineIsLostOnlyWithOurEntry(t *testing.T) {
	writer, reader, ours := entry{ID: "writer"}, entry{ID: "reader"}, entry{ID: "ours"}
	for name, c := range map[string]struct {
		after line
		lost  bool
	}{
		"the holder has left":       {line{ours}, false},
		"the holder has downgraded": {line{reader, ours}, false},
		"ours was evicted":          {line{writer}, false},
		"it was deleted":            {nil, true},
		"it was made again":         {line{reader}, true},
	} {
		var lost bool
		m := &mirror{wanted: map[string]bool{ours.ID: true}, onLoss: func(string, line) { lost = true }}
		if m.noteLoss(line{writer, ours}, c.after); lost != c.lost {
			t.Errorf("%s: lost is %v", name, lost)
		}
	}
}
