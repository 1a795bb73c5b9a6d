package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/counter"
	"github.com/coord/coord/recipes/group"
	"github.com/coord/coord/recipes/queue"
	"github.com/coord/coord/recipes/rwlock"
	"github.com/coord/coord/recipes/semaphore"
)

// A NAME is both a participant's id and the handle on its hold. A verb that takes
// a hold answers with its token.
var verbs = map[string]func(context.Context, command){
	"lock":         lock,
	"try-lock":     tryLock,
	"downgrade":    downgrade,
	"release":      release,
	"participants": participants,
	"observe":      observe,

	"increment":      increment,
	"increment-file": incrementFile,

	"campaign":       campaign,
	"latch":          latch,
	"close":          closeNamed,
	"candidates":     candidates,
	"observe-leader": observeLeader,

	"acquire":     acquire,
	"try-acquire": tryAcquire,
	"holders":     holders,

	"create":         create,
	"get":            get,
	"set":            set,
	"set-if-held":    setIfHeld,
	"delete":         deleteNode,
	"children":       children,
	"watch":          watch,
	"watch-children": watchChildren,

	"add-int32":   add[int32],
	"add-int64":   add[int64],
	"watch-int32": watchCounter[int32],
	"watch-int64": watchCounter[int64],

	"put":  put,
	"take": take,
	"ack":  ack,

	"join":          join,
	"set-data":      setData,
	"members":       members,
	"watch-members": watchMembers,
}

// granted keeps a hold under a name.
func (c command) granted(name string, hold coord.Hold, err error) {
	if err != nil {
		c.done(err)
		return
	}
	c.named.Store(name, hold)
	c.answer(hold.Token(), nil)
}

// mutex returns the lock for the arguments mutex|read|write PATH.
func (c command) mutex(opts ...coord.LockOption) coord.Mutex {
	switch kind, path := c.args[0], c.args[1]; kind {
	case "read":
		return must(rwlock.New(c.session, path, opts...)).Reader()
	case "write":
		return must(rwlock.New(c.session, path, opts...)).Writer()
	default:
		return c.session.Mutex(path, opts...)
	}
}

// lock takes KIND PATH NAME.
func lock(ctx context.Context, c command) {
	hold, err := c.mutex(coord.WithID(c.args[2])).Lock(ctx)
	c.granted(c.args[2], hold, err)
}

// tryLock takes KIND PATH NAME.
func tryLock(ctx context.Context, c command) {
	hold, err := c.mutex(coord.WithID(c.args[2])).TryLock(ctx)
	c.granted(c.args[2], hold, err)
}

// downgrade takes PATH NAME, and swaps that write hold for a read hold.
func downgrade(_ context.Context, c command) {
	name := c.args[1]
	write := recall[coord.Hold](c, name)
	read, err := must(rwlock.New(c.session, c.args[0], coord.WithID(name))).Reader().Lock(write.Context())
	if err == nil {
		err = write.Release()
	}
	c.granted(name, read, err)
}

// release takes NAME.
func release(_ context.Context, c command) { c.done(recall[coord.Hold](c, c.args[0]).Release()) }

// participants takes KIND PATH, and answers as in [*holder:7 waiter:8].
func participants(ctx context.Context, c command) {
	line, err := c.mutex().Participants(ctx)
	c.answer(withTokens(line), err)
}

// observe takes KIND PATH, and answers as in [*holder waiter].
func observe(ctx context.Context, c command) {
	follow(c, c.mutex().Observe(ctx), func(line []coord.Participant) string {
		return formatEach(line, formatParticipant)
	})
}

// increment takes LOCK NODE TIMES. Its writes have no condition, so only the lock
// keeps one from being lost.
func increment(ctx context.Context, c command) {
	nodes, path := c.session.Nodes(), c.args[1]
	c.repeatLocked(ctx, func(ctx context.Context, _ coord.Hold) error {
		node, err := nodes.Get(ctx, path)
		if err == nil {
			_, err = nodes.Set(ctx, path, plusOne(node.Data))
		}
		return err
	})
}

// incrementFile takes LOCK FILE TIMES, and is increment for a backend without nodes.
func incrementFile(ctx context.Context, c command) {
	c.repeatLocked(ctx, func(ctx context.Context, _ coord.Hold) error {
		sum := must(os.ReadFile(c.args[1]))
		must(c.session.Mutex(c.args[0]).Participants(ctx)) // A round trip gives a second holder time to show.
		return os.WriteFile(c.args[1], plusOne(sum), 0o644)
	})
}

func (c command) repeatLocked(ctx context.Context, work func(context.Context, coord.Hold) error) {
	var err error
	for left := number(c.args[2]); left > 0 && err == nil; left-- {
		err = c.session.Mutex(c.args[0]).Do(ctx, work)
	}
	c.done(err)
}

func plusOne(sum []byte) []byte { return []byte(strconv.Itoa(number(string(sum)) + 1)) }

// campaign takes PATH NAME.
func campaign(ctx context.Context, c command) {
	term, err := c.session.Election(c.args[0]).Campaign(ctx, c.args[1])
	c.granted(c.args[1], term, err)
}

// latch takes PATH NAME, and answers once it leads. The name is the latch's.
func latch(ctx context.Context, c command) {
	l := must(coord.NewLeaderLatch(c.session, c.args[0], coord.LatchConfig{ID: c.args[1]}))
	c.named.Store(c.args[1], l)
	c.answer(must(l.Await(ctx)).Token(), nil)
}

// closeNamed takes the NAME of a latch, a member or a registration.
func closeNamed(_ context.Context, c command) { c.done(recall[io.Closer](c, c.args[0]).Close()) }

// candidates takes PATH.
func candidates(ctx context.Context, c command) {
	line, err := c.session.Election(c.args[0]).Participants(ctx)
	c.answer(withTokens(line), err)
}

// observeLeader takes PATH.
func observeLeader(ctx context.Context, c command) {
	follow(c, c.session.Election(c.args[0]).Observe(ctx), formatParticipant)
}

// semaphore returns the one for the arguments PATH SIZE.
func (c command) semaphore(opts ...coord.LockOption) *semaphore.Semaphore {
	return must(semaphore.New(c.session, c.args[0], number(c.args[1]), opts...))
}

// acquire takes PATH SIZE PERMITS NAME.
func acquire(ctx context.Context, c command) {
	hold, err := c.semaphore(coord.WithID(c.args[3])).Acquire(ctx, number(c.args[2]))
	c.granted(c.args[3], hold, err)
}

// tryAcquire takes PATH SIZE PERMITS NAME.
func tryAcquire(ctx context.Context, c command) {
	hold, err := c.semaphore(coord.WithID(c.args[3])).TryAcquire(ctx, number(c.args[2]))
	c.granted(c.args[3], hold, err)
}

// holders takes PATH SIZE.
func holders(ctx context.Context, c command) {
	line, err := c.semaphore().Holders(ctx)
	c.answer(withTokens(line), err)
}

// create takes PATH DATA, and then any of ephemeral, sequential and parents.
func create(ctx context.Context, c command) {
	known := map[string]coord.CreateOption{"ephemeral": coord.Ephemeral, "sequential": coord.Sequential, "parents": coord.CreateParents}
	var opts []coord.CreateOption
	for _, word := range c.args[2:] {
		opts = append(opts, known[word])
	}
	c.answer(c.session.Nodes().Create(ctx, c.args[0], []byte(c.args[1]), opts...))
}

// get takes PATH, and answers as in "data v3 ephemeral owned".
func get(ctx context.Context, c command) {
	node, err := c.session.Nodes().Get(ctx, c.args[0])
	c.answer(formatNode(node), err)
}

// set takes PATH DATA VERSION, and answers with the new version.
func set(ctx context.Context, c command) {
	c.answer(c.session.Nodes().Set(ctx, c.args[0], []byte(c.args[1]), coord.IfVersion(int64(number(c.args[2])))))
}

// setIfHeld takes PATH DATA NAME, and answers with the new version.
func setIfHeld(ctx context.Context, c command) {
	c.answer(c.session.Nodes().Set(ctx, c.args[0], []byte(c.args[1]), coord.IfHeld(recall[coord.Hold](c, c.args[2]))))
}

// deleteNode takes PATH VERSION.
func deleteNode(ctx context.Context, c command) {
	c.done(c.session.Nodes().Delete(ctx, c.args[0], coord.IfVersion(int64(number(c.args[1])))))
}

// children takes PATH.
func children(ctx context.Context, c command) { c.answer(c.session.Nodes().Children(ctx, c.args[0])) }

// watch takes PATH.
func watch(ctx context.Context, c command) {
	follow(c, c.session.Nodes().Watch(ctx, c.args[0]), formatNode)
}

// watchChildren takes PATH.
func watchChildren(ctx context.Context, c command) {
	follow(c, c.session.Nodes().WatchChildren(ctx, c.args[0]), formatPlain)
}

// add takes PATH DELTA, and answers with the sum.
func add[T int32 | int64](ctx context.Context, c command) {
	delta := must(strconv.ParseInt(c.args[1], 10, 64))
	c.answer(must(counter.New[T](c.session, c.args[0])).Add(ctx, T(delta)))
}

// watchCounter takes PATH.
func watchCounter[T int32 | int64](ctx context.Context, c command) {
	follow(c, must(counter.New[T](c.session, c.args[0])).Watch(ctx), formatPlain)
}

// put takes fifo|priority|delay PATH DATA RANK. The rank is the priority, or the
// hours from now until the item is due.
func put(ctx context.Context, c command) {
	switch kind, path, data, rank := c.args[0], c.args[1], []byte(c.args[2]), number(c.args[3]); kind {
	case "priority":
		c.done(must(queue.NewPriority(c.session, path)).Put(ctx, data, int32(rank)))
	case "delay":
		c.done(must(queue.NewDelay(c.session, path)).Put(ctx, data, time.Now().Add(time.Duration(rank)*time.Hour)))
	default:
		c.done(must(queue.NewFIFO(c.session, path)).Put(ctx, data))
	}
}

// take takes fifo|priority|delay PATH, and answers with the item's data, which
// becomes its name.
func take(ctx context.Context, c command) {
	var item *queue.Item
	switch kind, path := c.args[0], c.args[1]; kind {
	case "priority":
		item = must(must(queue.NewPriority(c.session, path)).Take(ctx))
	case "delay":
		item = must(must(queue.NewDelay(c.session, path)).Take(ctx))
	default:
		item = must(must(queue.NewFIFO(c.session, path)).Take(ctx))
	}
	c.named.Store(string(item.Data), item)
	c.answer(string(item.Data), nil)
}

// ack takes NAME.
func ack(ctx context.Context, c command) { c.done(recall[*queue.Item](c, c.args[0]).Ack(ctx)) }

// group returns the one for the argument PATH.
func (c command) group() *group.Group { return must(group.New(c.session, c.args[0])) }

// join takes PATH NAME DATA.
func join(ctx context.Context, c command) {
	member, err := c.group().Join(ctx, c.args[1], []byte(c.args[2]))
	c.named.Store(c.args[1], member)
	c.done(err)
}

// setData takes NAME DATA.
func setData(ctx context.Context, c command) {
	c.done(recall[*group.Member](c, c.args[0]).SetData(ctx, []byte(c.args[1])))
}

// members takes PATH, and answers as in [id:data].
func members(ctx context.Context, c command) {
	all, err := c.group().Members(ctx)
	c.answer(formatMembers(all), err)
}

// watchMembers takes PATH.
func watchMembers(ctx context.Context, c command) { follow(c, c.group().Watch(ctx), formatMembers) }

func formatPlain[T any](value T) string { return fmt.Sprint(value) }

func formatEach(line []coord.Participant, format func(coord.Participant) string) string {
	words := make([]string, len(line))
	for i, p := range line {
		words[i] = format(p)
	}
	return fmt.Sprint(words)
}

func formatParticipant(p coord.Participant) string {
	if p.Holding {
		return "*" + p.ID
	}
	return p.ID
}

func withTokens(line []coord.Participant) string {
	return formatEach(line, func(p coord.Participant) string { return fmt.Sprintf("%s:%d", formatParticipant(p), p.Token) })
}

func formatNode(node coord.Node) string {
	text := fmt.Sprintf("%s v%d", node.Data, node.Version)
	if node.Ephemeral {
		text += " ephemeral"
	}
	if node.Owned {
		text += " owned"
	}
	return text
}

func formatMembers(all map[string][]byte) string {
	return strings.TrimPrefix(fmt.Sprintf("%s", all), "map")
}
