package signpost

import (
	"encoding/json"
	"regexp"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/names"
	"github.com/coord/coord/internal/port"
)

// The lines of a move. Only that of Commands is a lock: in the others nobody waits.
const (
	// Passes has an entry for each lease that began on FROM during the move.
	Passes = "/" + names.Reserved + "/passes"
	// Checks has what those leases have found out about TO.
	Checks = "/" + names.Reserved + "/checks"
	// Commands lets one start or switch run at a time.
	Commands = "/" + names.Reserved + "/commands"
	// Probes has entries that are made to see a write succeed, or to draw a token.
	Probes = "/" + names.Reserved + "/probes"
)

// OwnLines has a line below it for each lease whose pass is spread. The lease's checks follow its pass there.
//
// Safety: it lies outside the reserved segment, so a switch that does not look for passes there
// finds them as locks, and does not commit.
const OwnLines = "/" + names.Reserved + ".passes"

var ownLine = regexp.MustCompile(regexp.QuoteMeta(OwnLines) + `/[0-9a-f-]{36}$`)

// IsOwnLine reports whether a line is below OwnLines, in any namespace.
func IsOwnLine(line driver.LineInfo) bool { return ownLine.MatchString(line.Path) }

// Spreads reports whether the leases of a backend get lines to themselves. Where each join brings
// the whole line, one line for all would cost the square of the fleet. Scaffolds would show as nodes.
func Spreads(l port.Lease) bool { return l.Facts().Abilities&(port.HasAdder|port.HasScaffolder) == 0 }

// ChecksFor returns the line that has the checks for the passes of a line.
func ChecksFor(passes string) string {
	if passes == Passes {
		return Checks
	}
	return passes
}

// A Pass is the data of a lease's entry on FROM.
type Pass struct {
	// Owner is the host, process id and name of the program.
	Owner string `json:"owner"`
	// Moving is false for a session whose URL has only FROM.
	Moving bool `json:"moving,omitzero"`
	// StandIn marks a second pass, in Passes, of a lease whose pass is spread. It lets a
	// switch that does not look below OwnLines wait for the lease.
	StandIn bool `json:"standIn,omitzero"`
}

// A Check is the data of an entry that says whether a lease is ready. A later one replaces an earlier.
type Check struct {
	// Pass is the token of the lease's pass, and Move the move's ID.
	Pass uint64 `json:"pass"`
	Move string `json:"move"`
	// Trouble is empty once the session is ready. It is a fixed text, and so has no secret.
	Trouble string `json:"trouble,omitzero"`
}

// Data returns the pass as it is stored.
func (p Pass) Data() []byte { return encode(p) }

// Data returns the check as it is stored.
func (c Check) Data() []byte { return encode(c) }

// Decode reads an entry's data. What cannot be read is left empty, and is then not ready.
func Decode[T Pass | Check](data []byte) (value T) {
	_ = json.Unmarshal(data, &value)
	return value
}
