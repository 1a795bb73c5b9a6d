// Package revoke asks the holders of a lock to let go, as Curator's Revoker does.
//
// A request takes nothing away. A holder hears of it only if it calls [Await],
// and releases when it sees fit.
package revoke

import (
	"context"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/recipes/internal/recipe"
)

// Request asks those who now hold the mutex or read-write lock at a path, or lead
// the election there, to let go. It returns how many it asked, and does not wait
// for them. The request replaces each one's participant ID with "__REVOKE__",
// except in [coord.Session.Locks], which shows it as Revoked.
func Request(ctx context.Context, session coord.Session, path string) (int, error) {
	site, err := recipe.At(session, path)
	if err != nil {
		return 0, err
	}
	asked, err := site.Core().SetHoldersData(ctx, site.Path, []byte(core.RevokeMessage))
	return asked, site.Failed("revoke", err)
}

// Await returns nil once the holder has been asked to let go, also if that was
// before the call. If the hold ends first, it returns the hold's error.
func Await(ctx context.Context, hold coord.Hold) error {
	if err := core.CheckHeld(hold); err != nil {
		return err
	}
	return core.AwaitData(ctx, hold, []byte(core.RevokeMessage))
}
