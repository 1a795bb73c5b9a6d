package history

import "time"

// A Hold is one that a test has recorded by itself. Its times are of one clock.
type Hold struct {
	Owner int
	Token uint64
	// Asked and Got are around the call that returned it. Seen is the last time that it was
	// known to last, and Released is after its Release.
	Asked, Got, Seen, Released time.Duration
	// WriteFrom and WriteTo are around a fenced write that returned Version, if that is above zero.
	WriteFrom, WriteTo time.Duration
	Version            int64
}

// CheckLock returns an error unless holds are those of a fenced lock.
func CheckLock(holds []Hold) error {
	grants := make([]grant, len(holds))
	for i, h := range holds {
		grants[i] = grant{
			contender: h.Owner, client: h.Owner, token: h.Token, version: h.Version,
			lock: span{h.Asked, h.Got}, end: span{h.Seen, h.Released}, write: span{h.WriteFrom, h.WriteTo},
		}
	}
	return check(grants, nil, "")
}
