package signpost

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/names"
)

// NotePath is where a namespace has its note, as the signpost of a namespace that nobody can
// open. It cannot be a field of the namespace's own, since some commands drop unknown fields.
const NotePath = "/" + names.Reserved + "/inside"

// A Note tells the sessions of a namespace which namespaces inside it have a signpost worth
// reading. It only points: whether a path is closed is for those signposts to say.
type Note struct {
	Format int `json:"format"`
	// Inside has their paths.
	Inside []string `json:"inside"`
	// Serial makes each write differ from the last.
	Serial uint64 `json:"serial"`

	// Version is the one that it was read at.
	Version uint64 `json:"-"`
}

// ParseNote reads a note. Like Parse, it refuses what it does not understand.
func ParseNote(stored driver.Signpost) (Note, error) {
	n := Note{Version: stored.Version}
	if stored.Version == 0 {
		return n, nil
	}
	if json.Unmarshal(stored.Data, &n) != nil || n.Format != format || slices.ContainsFunc(n.Inside, isNoNamespace) {
		return Note{}, fmt.Errorf("%w: the namespace's note, below %s, is damaged or needs a newer release of coord", driver.ErrRefused, NotePath[1:])
	}
	return n, nil
}

func isNoNamespace(path string) bool {
	clean, err := names.Clean(path)
	return err != nil || clean != path || path == "/"
}

// Stored returns the note as it is next written.
func (n Note) Stored() driver.Signpost {
	n.Format, n.Serial = format, n.Serial+1
	return driver.Signpost{Data: encode(n), Version: n.Version}
}
