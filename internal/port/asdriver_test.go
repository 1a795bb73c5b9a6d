package port

import "testing"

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
