// Bench measures coord beside each backend's own lock, on real servers.
//
//	bench [flags]        the speed table, and its chart
//	bench [flags] scale  the scale runs
//
// Use `make bench` or `make scale`, which find the servers.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	_ "github.com/coord/coord/backends/all"
	"github.com/coord/coord/rig/testserver"
)

var (
	only    = flag.String("backend", "", "measure only this backend: zookeeper, etcd, consul, postgres or kubernetes")
	match   = flag.String("load", "", "measure only the loads or scale runs whose name contains this")
	rounds  = flag.Int("rounds", 5, "turns for each side")
	window  = flag.Duration("window", time.Second, "length of a turn")
	delay   = flag.Duration("delay", time.Millisecond, "what the proxy adds each way")
	chart   = flag.String("chart", "docs/performance.svg", "where a run of every load on one lock draws its chart")
	profile = flag.String("cpuprofile", "", "write a CPU profile of this process here")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func wants(kind testserver.Kind) bool { return *only == "" || strings.EqualFold(*only, kind.String()) }

func wanted(kinds ...testserver.Kind) []testserver.Kind {
	return slices.DeleteFunc(kinds, func(kind testserver.Kind) bool { return !wants(kind) })
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	kinds := wanted(testserver.Kinds()...)
	switch {
	case len(kinds) == 0 && !wants(testserver.Postgres) && (!wants(testserver.Kubernetes) || flag.NArg() > 0):
		return fmt.Errorf("unknown backend %q", *only)
	case *rounds < 1 || *window <= 0:
		return errors.New("-rounds and -window must be above zero")
	}
	if *profile != "" {
		out, err := os.Create(*profile)
		if err == nil {
			err = pprof.StartCPUProfile(out)
		}
		if err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	withPostgres := slices.Concat(kinds, wanted(testserver.Postgres))
	switch args := strings.Join(flag.Args(), " "); args {
	case "":
		return errors.Join(orders(ctx, withPostgres), speed(ctx, kinds), moves(ctx, kinds), postgres(ctx), kubernetes(ctx),
			semaphores(ctx, withPostgres), schedules(ctx, withPostgres), pastCapacity(ctx, withPostgres))
	case "scale":
		return scale(ctx, withPostgres)
	default:
		return fmt.Errorf("unknown arguments %q", args)
	}
}
