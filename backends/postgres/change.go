package postgres

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// An event says what a trigger has seen.
type event string

const (
	entryJoined     event = "joined"
	entryEdited     event = "edited"
	entryLeft       event = "left"
	nodeCreated     event = "created"
	nodeSet         event = "set"
	nodeDeleted     event = "deleted"
	signpostWritten event = "posted"
)

// A change is a row of coord.changes, or a notification. Unless it is signed, it only says what to read again.
type change struct {
	Event event
	Token uint64
	Key   []byte

	// Only the word of coord.tell_askers has these.
	Front           []uint64 // the first tokens of the line, once the entry had left
	Text, Signature string
}

// anyToken is in the change for a leave of the session's own, if the entry's token is not known.
const anyToken = 0

func parseChange(payload string) (c change, err error) {
	fields := strings.Split(payload, " ")
	if len(fields) != 3 && len(fields) != 5 {
		return c, fmt.Errorf("a notification has %d fields, not 3 or 5", len(fields))
	}
	c.Event = event(fields[0])
	if c.Token, err = strconv.ParseUint(fields[1], 10, 64); err != nil {
		return c, err
	}
	if c.Key, err = hex.DecodeString(fields[2]); err != nil || len(fields) == 3 {
		return c, err
	}
	c.Text, c.Signature = strings.TrimSuffix(payload, " "+fields[4]), fields[4]
	for field := range strings.FieldsFuncSeq(fields[3], func(r rune) bool { return r == ',' }) {
		token, err := strconv.ParseUint(field, 10, 64)
		if err != nil {
			return c, err
		}
		c.Front = append(c.Front, token)
	}
	return c, nil
}

// signedWith reports whether the change comes from a role that can read the salt.
func (c change) signedWith(salt []byte) bool {
	return subtle.ConstantTimeCompare([]byte(c.Signature), []byte(digest(salt, []byte(c.Text)))) == 1
}

// digest is half of a hash, so that nobody can extend it to that of a longer text.
func digest(parts ...[]byte) string {
	sum := sha256.Sum256(slices.Concat(parts...))
	return hex.EncodeToString(sum[:len(sum)/2])
}

// A topic is what can be watched about a key.
type topic string

const (
	lineTopic     topic = "line"
	inboxTopic    topic = "inbox" // of a lease: its own entries, and those that it has asked about
	copyTopic     topic = "copy"  // the database has turned out to be one
	nodeTopic     topic = "node"
	treeTopic     topic = "tree" // a node and all below it
	signpostTopic topic = "signpost"
)

// channel returns the name that coord.announce gives to the channel of a key's topic.
func (t topic) channel(salt, key []byte) string {
	return "coord_" + digest(salt, []byte(t), key)
}

// channels returns those on which a poller reports the change.
func (c change) channels(salt []byte) []string {
	switch c.Event {
	case entryJoined, entryEdited, entryLeft:
		return []string{lineTopic.channel(salt, c.Key)}
	case signpostWritten:
		return []string{signpostTopic.channel(salt, c.Key)}
	}
	channels := []string{nodeTopic.channel(salt, c.Key), treeTopic.channel(salt, c.Key)}
	for i, b := range c.Key {
		if b == '/' {
			channels = append(channels, treeTopic.channel(salt, c.Key[:i]))
		}
	}
	return channels
}
