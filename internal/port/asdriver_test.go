package port

import (
	"testing"

	"github.com/coord/coord/driver"
)

// claiming is a port that only says what it can do.
type claiming struct {
	Lease
	abilities Abilities
}

func (c claiming) Facts() Facts { return Facts{Abilities: c.abilities} }
func (claiming) Mover() Mover   { return NoMover }

// The suite's sessions reach a driver through AsDriver, so they would never use an ability that it forgets.
func TestEachAbilitySurvivesAsDriver(t *testing.T) {
	for ability := Abilities(1); ability < endOfAbilities; ability <<= 1 {
		if interfaceNames[ability] == "" {
			t.Errorf("the ability %#x has no name", uint32(ability))
		}
		if got := Of(AsDriver(claiming{abilities: ability})).Facts().Abilities; got != ability {
			t.Errorf("a port with only %v comes back with %q", ability, got)
		}
	}
}

type wrapper struct{ driver.Lease }

func (w wrapper) Unwrap() driver.Lease { return w.Lease }

// A wrapper may rewrite the paths of Join and Leave, and know nothing of batches.
func TestNoBatchGoesAroundAWrapper(t *testing.T) {
	const all = endOfAbilities - 1
	inner := AsDriver(claiming{abilities: all})
	if got := Of(inner).Facts().Abilities; got != all {
		t.Errorf("a port with every ability comes back without %q", all&^got)
	}
	if got := Of(wrapper{inner}).Facts().Abilities; got != all&^HasBatcher {
		t.Errorf("its wrapper lacks %q", all&^got)
	}
}
