package main

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/discovery"
	"github.com/coord/coord/recipes/partition"
	"github.com/coord/coord/recipes/schedule"
)

func init() {
	errorNames = append(errorNames, []errorName{
		{discovery.ErrDisplaced, "ErrDisplaced"},
		{coord.ErrInvalid, "ErrInvalid"},
		{coord.ErrMoved, "ErrMoved"},
		{coord.ErrRefused, "ErrRefused"},
	}...)

	maps.Copy(verbs, map[string]func(context.Context, command){
		"keep":       keep,
		"touch":      touch,
		"count-line": countLine,
		"proceed":    proceed,

		"own":          own,
		"watch-owners": watchOwners,

		"schedule": runSchedule,

		"register":        register,
		"update":          update,
		"instances":       instances,
		"watch-instances": watchInstances,
	})
}

// keep takes PATH NAME. It gives the lock up when its hold ends, as a move asks, and takes it
// again. It answers with each token.
func keep(ctx context.Context, c command) {
	for {
		hold, err := c.session.Mutex(c.args[0], coord.WithID(c.args[1])).Lock(ctx)
		if c.granted(c.args[1], hold, err); err != nil {
			return
		}
		<-hold.Context().Done()
		hold.Release()
	}
}

// touch takes PATH, and releases the lock as soon as it has it.
func touch(ctx context.Context, c command) {
	hold, err := c.session.Mutex(c.args[0]).TryLock(ctx)
	if err == nil {
		err = hold.Release()
	}
	c.done(err)
}

// countLine takes PATH, and answers with the line's length whenever the line changes.
func countLine(ctx context.Context, c command) {
	follow(c, c.session.Mutex(c.args[0]).Observe(ctx), func(line []coord.Participant) string { return fmt.Sprint(len(line)) })
}

// gate keeps a job or a partition's owner at work for as long as the test likes.
var gate = make(chan struct{})

// proceed lets one of them return.
func proceed(_ context.Context, c command) {
	gate <- struct{}{}
	c.done(nil)
}

// own takes PATH COUNT NAME. It answers "owns NUMBER TOKEN" when it gets a partition, and
// "yields NUMBER TOKEN" when it is asked to stop. It then keeps the partition until proceed.
func own(ctx context.Context, c command) {
	c.done(partition.Run(ctx, c.session, c.args[0], partition.Config{
		Count: number(c.args[1]),
		ID:    c.args[2],
		Own: func(ctx context.Context, n int, hold coord.Hold) {
			c.answer(fmt.Sprintf("owns %d %d", n, hold.Token()), nil)
			<-ctx.Done()
			c.answer(fmt.Sprintf("yields %d %d", n, hold.Token()), nil)
			<-gate
		},
	}))
}

// watchOwners takes PATH, and answers with the name of each partition's worker.
func watchOwners(ctx context.Context, c command) {
	follow(c, partition.Watch(ctx, c.session, c.args[0]), formatPlain)
}

// runSchedule takes PATH INTERVAL, and misses no tick. It answers "runs UNIX-MILLISECONDS TOKEN"
// when a job starts. The job lasts until proceed.
func runSchedule(ctx context.Context, c command) {
	c.done(schedule.Run(ctx, c.session, c.args[0], schedule.Config{
		When:  schedule.Every(must(time.ParseDuration(c.args[1]))),
		Grace: time.Hour,
		Job: func(_ context.Context, tick time.Time, hold coord.Hold) error {
			c.answer(fmt.Sprintf("runs %d %d", tick.UnixMilli(), hold.Token()), nil)
			<-gate
			return nil
		},
	}))
}

const service = "billing"

// registry returns the one for the argument PATH.
func (c command) registry() *discovery.Registry { return must(discovery.New(c.session, c.args[0])) }

// instance returns the one for the arguments PATH ID PORT.
func (c command) instance() discovery.Instance {
	return discovery.Instance{Name: service, ID: c.args[1], Address: "host", Port: number(c.args[2]), Payload: []byte(`"zone"`)}
}

// register takes PATH ID PORT, and answers again when the registration has ended. The id becomes its name.
func register(ctx context.Context, c command) {
	registration, err := c.registry().Register(ctx, c.instance())
	c.named.Store(c.args[1], registration)
	if c.done(err); err == nil {
		<-registration.Done()
		c.done(registration.Err())
	}
}

// update takes PATH ID PORT.
func update(ctx context.Context, c command) {
	c.done(recall[*discovery.Registration](c, c.args[1]).Update(ctx, c.instance()))
}

// instances takes PATH, and answers as in [id@host:80"zone"].
func instances(ctx context.Context, c command) {
	all, err := c.registry().Instances(ctx, service)
	c.answer(formatInstances(all), err)
}

// watchInstances takes PATH.
func watchInstances(ctx context.Context, c command) {
	follow(c, c.registry().Watch(ctx, service), formatInstances)
}

func formatInstances(all []discovery.Instance) string {
	words := make([]string, len(all))
	for i, in := range all {
		words[i] = fmt.Sprintf("%s@%s:%d%s", in.ID, in.Address, in.Port, in.Payload)
	}
	return fmt.Sprint(words)
}
