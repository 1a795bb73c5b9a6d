package quarantine

import "testing"

func TestOnlyAFallSinceTheRequestIsALoss(t *testing.T) {
	var m Mark
	m.Raise(5)
	before := m.Highest()
	m.Raise(9)
	m.Check(7, before, func() { t.Error("an answer that another has overtaken was taken for a loss") })
	m.Check(9, m.Highest(), func() { t.Error("the same position was taken for a loss") })

	losses := 0
	lost := func() {
		if losses++; m.Highest() != 9 {
			t.Errorf("the mark was at %d before the driver had heard of the loss", m.Highest())
		}
	}
	m.Check(2, m.Highest(), lost)
	m.Check(3, m.Highest(), lost)
	if losses != 1 || m.Highest() != 3 {
		t.Errorf("one restore has counted as %d losses, and left the mark at %d", losses, m.Highest())
	}
	if m.Forget(); m.Highest() != 0 {
		t.Errorf("a forgotten mark is at %d", m.Highest())
	}
}
