package postgres

import (
	"crypto/sha256"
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

// A change is a row of coord.changes, or a notification. It only says what to read again.
type change struct {
	Event event
	Token uint64
	Key   []byte
}

func parseChange(payload string) (c change, err error) {
	fields := strings.Split(payload, " ")
	if len(fields) != 3 {
		return c, fmt.Errorf("a notification has %d fields, not 3", len(fields))
	}
	c.Event = event(fields[0])
	if c.Token, err = strconv.ParseUint(fields[1], 10, 64); err == nil {
		c.Key, err = hex.DecodeString(fields[2])
	}
	return c, err
}

// A topic is what can be watched about a key.
type topic string

const (
	lineTopic     topic = "line"
	exitTopic     topic = "exit" // of a line, only the entries that leave
	nodeTopic     topic = "node"
	treeTopic     topic = "tree" // a node and all below it
	signpostTopic topic = "signpost"
)

// channel returns the name that coord.announce gives to the channel of a key's topic.
func (t topic) channel(salt, key []byte) string {
	return fmt.Sprintf("coord_%.16x", sha256.Sum256(slices.Concat(salt, []byte(t), key)))
}

// channels returns those on which the triggers announce the change.
func (c change) channels(salt []byte) []string {
	switch c.Event {
	case entryLeft:
		return []string{lineTopic.channel(salt, c.Key), exitTopic.channel(salt, c.Key)}
	case entryJoined, entryEdited:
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
