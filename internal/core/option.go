package core

import "errors"

// The options of a lock and of an election both change a Claim. Each kind has a target of its own,
// so that one cannot be converted to the other, and neither target shows a program the claim.
type (
	// LockConfig is the target of a coord.LockOption.
	LockConfig claimConfig
	// ElectionConfig is the target of a coord.ElectionOption.
	ElectionConfig claimConfig

	claimConfig struct{ claim *Claim }
)

// LockOption returns a coord.LockOption that changes the claim.
func LockOption(change func(*Claim)) func(*LockConfig) {
	return func(c *LockConfig) { change(c.claim) }
}

// ElectionOption returns a coord.ElectionOption that changes the claim.
func ElectionOption(change func(*Claim)) func(*ElectionConfig) {
	return func(c *ElectionConfig) { change(c.claim) }
}

// Configure applies options to a claim, and then checks it.
func Configure[Config LockConfig | ElectionConfig, Option ~func(*Config)](claim *Claim, opts []Option) error {
	for _, opt := range opts {
		if opt == nil {
			return Invalid(errors.New("an option is nil"))
		}
		opt(&Config{claim})
	}
	return claim.Check()
}
