package discovery

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/discovery"
	"github.com/coord/coord/rig/fleet"
)

// With these set, the test binary is the instance "a".
const (
	urlVariable  = "COORD_TEST_INSTANCE_URL"
	portVariable = "COORD_TEST_INSTANCE_PORT"
)

const exitDisplaced = 3

func beInstance(url string) (exitCode int) {
	switch err := stayRegistered(url); {
	case errors.Is(err, discovery.ErrDisplaced):
		return exitDisplaced
	case err != nil:
		fmt.Fprintln(os.Stderr, "instance:", err)
		return 1
	}
	return 0
}

// stayRegistered prints a line once it has registered. It leaves its session open, so that
// what goes from the server is the registration's doing.
func stayRegistered(url string) error {
	running, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	port, err := strconv.Atoi(os.Getenv(portVariable))
	if err != nil {
		return err
	}
	session, err := coord.Open(running, url)
	if err != nil {
		return err
	}
	registry, err := discovery.New(session, registryPath)
	if err != nil {
		return err
	}
	g, err := registry.Register(running, discovery.Instance{Name: fleet.Service, ID: "a", Port: port})
	if err != nil {
		return err
	}
	defer g.Close()
	fmt.Println("registered")
	select {
	case <-running.Done():
		return nil
	case <-g.Done():
		return g.Err()
	}
}
