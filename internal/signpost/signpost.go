// Package signpost is the stored form of a move: what the signpost of each namespace says,
// and the entries that sessions put beside it. docs/internals/moves.md has the protocol.
package signpost

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/port"
)

const format = 1

// A Post is what a signpost says. The zero value is that of a namespace which has none.
type Post struct {
	Format    int            `json:"format"`
	Numbering port.Numbering `json:"numbering,omitzero"`
	// Arrival is the move to this namespace, and Departure the latest one from it.
	Arrival   Move `json:"arrival,omitzero"`
	Departure Move `json:"departure,omitzero"`

	// Version is the one that it was read at.
	Version uint64 `json:"-"`
}

// A Stage is how far a move has come, as one side sees it. It is empty for no move.
type Stage string

// The stages of a departure.
const (
	Starting Stage = "starting" // TO may not know yet
	Started  Stage = "started"
	Stopping Stage = "stopping" // no lease may begin
	Moved    Stage = "moved"    // this is the commit
	Aborted  Stage = "aborted"
)

// The stages of an arrival.
const (
	Waiting  Stage = "waiting" // nothing has been copied
	Copying  Stage = "copying"
	Prepared Stage = "prepared" // the copy is whole, if FROM commits
	Live     Stage = "live"
	Clearing Stage = "clearing" // after an abort
)

// A Move is one side's part of a move.
type Move struct {
	// ID is random, and binds the two sides.
	ID    string `json:"id"`
	Stage Stage  `json:"stage"`
	From  Place  `json:"from"`
	To    Place  `json:"to"`
	// Began is a token that FROM gave out at the start.
	Began uint64 `json:"began,omitzero"`
	// Attempt is the token of the latest switch's entry in the line of Commands.
	Attempt uint64 `json:"attempt,omitzero"`
	// Spread says that the command which wrote a departure looks for passes below OwnLines.
	// A command that does not look there drops the field.
	Spread bool `json:"spread,omitzero"`
	// Numbering is what a prepared arrival's will be.
	Numbering port.Numbering `json:"numbering,omitzero"`
	// Listed says that every switch of an arrival has kept a manifest of its copies.
	Listed bool `json:"listed,omitzero"`
	// Seal is that of the last copy that was whole.
	Seal Seal `json:"seal,omitzero"`
}

// A Seal says that the nodes created up to Mark are copies, if their fingerprints still add up to Sum.
type Seal struct {
	Mark uint64 `json:"mark"`
	Sum  uint64 `json:"sum,string"`
}

// URL returns that of the sessions which take part.
func (m Move) URL() string { return m.From.String() + " to " + m.To.String() }

// UnderWay reports whether a departure has begun, and has been neither committed nor aborted.
func (m Move) UnderWay() bool {
	return m.Stage == Starting || m.Stage == Started || m.Stage == Stopping
}

// A Place is a URL without its credentials and parameters. That of a driver has only a namespace.
type Place struct {
	Scheme    string   `json:"scheme,omitzero"`
	Hosts     []string `json:"hosts,omitempty"`
	Namespace string   `json:"namespace,omitzero"`
}

func (p Place) String() string {
	if p.Scheme == "" {
		return "(a driver)" + p.Namespace
	}
	return p.Scheme + "://" + strings.Join(p.Hosts, ",") + escapePath.Replace(p.Namespace)
}

var escapePath = strings.NewReplacer("%", "%25", " ", "%20", "?", "%3F", "#", "%23", "@", "%40", ",", "%2C")

// Is reports whether two places surely are the same. They may be so under other names too.
func (p Place) Is(other Place) bool {
	return p.Namespace == other.Namespace && slices.ContainsFunc(p.Hosts, func(host string) bool {
		return slices.ContainsFunc(other.Hosts, func(h string) bool { return strings.EqualFold(h, host) })
	})
}

// Idle reports whether the signpost changes nothing for a plain session.
func (p Post) Idle() bool {
	return p.Numbering == port.Numbering{} && p.Arrival.Stage == "" && (p.Departure.Stage == "" || p.Departure.Stage == Aborted)
}

// Moving reports whether the namespace is a side of a move that has not ended.
func (p Post) Moving() bool {
	return p.Departure.UnderWay() || p.Arrival.Stage != "" && p.Arrival.Stage != Live
}

// GoLive makes an arrival live, given the departure that has committed it.
func (p *Post) GoLive(committed Move) error {
	switch a := &p.Arrival; {
	case a.ID != committed.ID || a.Attempt != committed.Attempt || a.Stage != Prepared && a.Stage != Live:
		return fmt.Errorf("%w: the namespace has moved to %s, and TO does not have that copy", driver.ErrRefused, committed.To)
	case a.Stage == Prepared:
		p.Numbering, a.Stage, a.Numbering = a.Numbering, Live, port.Numbering{}
		a.Listed, a.Seal = false, Seal{}
	}
	return nil
}

// Parse reads a signpost. It refuses what it does not understand, since a session that
// passed over it might work on the wrong side.
func Parse(stored driver.Signpost) (Post, error) {
	p := Post{Version: stored.Version}
	if stored.Version == 0 {
		return p, nil
	}
	err := json.Unmarshal(stored.Data, &p)
	switch {
	case p.Format > format:
		return Post{}, fmt.Errorf("%w: the namespace's signpost has the format %d, which needs a newer release of coord", driver.ErrRefused, p.Format)
	case err != nil, p.Format != format, !withinLimit(p.Numbering), !withinLimit(p.Arrival.Numbering),
		!slices.Contains([]Stage{"", Starting, Started, Stopping, Moved, Aborted}, p.Departure.Stage),
		!slices.Contains([]Stage{"", Waiting, Copying, Prepared, Live, Clearing}, p.Arrival.Stage):
		return Post{}, fmt.Errorf("%w: the namespace's signpost, at _coord/signpost, is damaged", driver.ErrRefused)
	}
	return p, nil
}

// Stored returns the post as it is written.
func (p Post) Stored() driver.Signpost {
	p.Format = format
	return driver.Signpost{Data: encode(p), Version: p.Version}
}

// Read makes one attempt to read a namespace's signpost.
func Read(ctx context.Context, m driver.Mover) (Post, error) {
	stored, err := m.ReadSignpost(ctx)
	if err != nil {
		return Post{}, err
	}
	return Parse(stored)
}

// OutOfSight reports whether err is a denial that does not show whether there is a signpost.
// Some accounts have rights on only a part of their namespace.
func OutOfSight(err error) bool {
	return errors.Is(err, driver.ErrDenied) && !errors.Is(err, driver.ErrExists)
}

func encode[T Post | Note | Pass | Check](value T) []byte {
	data, _ := json.Marshal(value) // They have only text and numbers.
	return data
}

// Limit is above any base or offset. Readers of JSON lose the last digits of larger numbers.
const Limit = 1 << 53

func withinLimit(n port.Numbering) bool { return n.Base < Limit && 0 <= n.Offset && n.Offset < Limit }
