package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/names"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/internal/signpost"
)

// eachAbove visits the namespaces around this one, and returns those where its account is denied.
func (v *visitor) eachAbove(ctx context.Context, visit func(above *visitor, post signpost.Post) error) (denied []string, _ error) {
	for side := v.side; !side.AtRoot(); {
		namespace, _ := names.Split(side.Driver.Namespace)
		side.Driver.Namespace = strings.TrimSuffix(namespace, "/")
		above := &visitor{name: v.name, side: side}
		post, err := above.open(ctx)
		if err == nil {
			err = visit(above, post)
		}
		switch above.close(ctx); {
		case signpost.OutOfSight(err):
			denied = append(denied, namespace)
		case errors.Is(err, core.ErrInvalid): // The driver has no such namespace, as above a database.
		case err != nil:
			return nil, err
		}
	}
	return denied, nil
}

// requireNoneAbove is mayOverlap for the namespaces around this one, as far as its
// account may look at them.
func (v *visitor) requireNoneAbove(ctx context.Context) error {
	_, err := v.eachAbove(ctx, func(above *visitor, post signpost.Post) error {
		return v.mayOverlap(above.side.Driver.Namespace, post)
	})
	return err
}

// announce has the sessions of the namespaces around this one read its signpost. Each of those
// must pass the check first, if there is one. It returns those where its account may leave no note.
func (v *visitor) announce(ctx context.Context, check func(*visitor, string, signpost.Post) error) (untold []string, _ error) {
	return v.eachAbove(ctx, func(above *visitor, post signpost.Post) error {
		if check != nil {
			if err := check(v, above.side.Driver.Namespace, post); err != nil {
				return err
			}
		}
		if !above.session.Has(port.HasSignpostFinder) {
			return nil
		}
		return above.note(ctx, strings.TrimPrefix(v.side.Driver.Namespace, above.side.Driver.Namespace))
	})
}

// announceAll is announce for the sides of a move. It names the side of each namespace that it returns.
func announceAll(ctx context.Context, check func(*visitor, string, signpost.Post) error, sides ...*visitor) (untold []string, _ error) {
	for _, v := range sides {
		namespaces, err := v.announce(ctx, check)
		if err != nil {
			return nil, err
		}
		for _, namespace := range namespaces {
			untold = append(untold, fmt.Sprintf("%q on %s", namespace, v.name))
		}
	}
	return untold, nil
}

// note adds a path to the namespace's note. It writes the note even if the path is there,
// since only a change makes sessions look again.
func (v *visitor) note(ctx context.Context, path string) error {
	for tries, unanswered := 0, 0; ; tries++ {
		v.session.Pace(ctx, tries)
		note, err := core.Read(ctx, v.session, "", readNote)
		if err != nil {
			return v.blame(err)
		}
		if !slices.Contains(note.Inside, path) {
			note.Inside = append(note.Inside, path)
		}
		err = v.write(ctx, func(ctx context.Context, l port.Lease) error {
			return l.Mover().WriteSignpostAt(ctx, signpost.NotePath, note.Stored())
		})
		if errors.Is(err, core.ErrUnknownOutcome) {
			unanswered++
		}
		if !driverr.Is(err, driver.ErrBadVersion, core.ErrUnknownOutcome) || unanswered == maxUnanswered {
			return err
		}
	}
}

// readNote leaves out the namespaces whose moves were aborted, or that have been wiped.
func readNote(ctx context.Context, l port.Lease) (signpost.Note, error) {
	finder := l.Mover()
	found, err := finder.FindSignposts(ctx, []string{finder.Namespace() + signpost.NotePath})
	if err != nil {
		return signpost.Note{}, err
	}
	note, err := signpost.ParseNote(found[0].Signpost)
	if err = cmp.Or(found[0].Denial, err); err != nil {
		return signpost.Note{}, err
	}
	inside, err := note.Neighbours(ctx, finder)
	note.Inside = nil
	for _, n := range inside {
		if n.Err != nil || !n.Post.Idle() {
			note.Inside = append(note.Inside, n.Path)
		}
	}
	return note, err
}
