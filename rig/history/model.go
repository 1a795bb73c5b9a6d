package history

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

// A span is a stretch of a run, from its start.
type span struct{ from, to time.Duration }

// A grant is one hold, as its holder saw it.
type grant struct {
	contender int
	client    int
	token     uint64
	lock      span // the call that returned it
	// end is from the last time that Err was nil until Release had returned.
	end     span
	write   span  // a fenced write that succeeded, if version is above zero
	version int64 // what that write returned
}

// A strike is one fault.
type strike struct {
	span
	name   string
	client int
	// forced is set if the client's lease was ended under it, as by an operator.
	// Its holders are then told late, and only their tokens protect the resource.
	forced bool
}

type verb int

const (
	acquire verb = iota
	write
	end
)

type step struct {
	verb    verb
	token   uint64
	version int64
}

// lockState is that of a fenced lock, and of the node that it guards.
type lockState struct {
	held    bool
	token   uint64 // the latest
	version int64
}

func (s lockState) after(op step) (next lockState, legal bool) {
	holds := s.held && s.token == op.token
	switch op.verb {
	case acquire:
		return lockState{true, op.token, s.version}, !s.held && op.token > s.token
	case write:
		return lockState{true, s.token, op.version}, holds && op.version > s.version
	default:
		return lockState{false, s.token, s.version}, holds
	}
}

var fencedLock = porcupine.Model{
	Init: func() any { return lockState{} },
	Step: func(state, input, _ any) (bool, any) {
		next, legal := state.(lockState).after(input.(step))
		return legal, next
	},
	DescribeState: func(state any) string { return fmt.Sprintf("%+v", state) },
	DescribeOperation: func(input, _ any) string {
		op := input.(step)
		if op.verb == write {
			return fmt.Sprintf("%d writes version %d", op.token, op.version)
		}
		return fmt.Sprintf("%d %s", op.token, map[verb]string{acquire: "acquires", end: "ends"}[op.verb])
	},
}

func (g grant) operations(strikes []strike) []porcupine.Operation {
	for _, s := range strikes {
		if s.forced && s.client == g.client && g.lock.from <= s.to {
			g.end.from = min(g.end.from, max(s.from, g.lock.from))
		}
	}
	operation := func(v verb, during span) porcupine.Operation {
		return porcupine.Operation{
			ClientId: g.contender,
			Input:    step{v, g.token, g.version},
			Call:     int64(during.from),
			Return:   int64(during.to),
		}
	}
	operations := []porcupine.Operation{operation(acquire, g.lock), operation(end, g.end)}
	if g.version > 0 {
		operations = append(operations, operation(write, g.write))
	}
	return operations
}

// Porcupine's memory grows with the square of a history's length. The model
// allows only the order of the tokens, so it is given overlapping runs of them.
const (
	window  = 200
	overlap = 50
)

// check returns an error unless one path's grants are those of a fenced lock.
// It then leaves a picture in dir, or the system's temporary directory if that is empty.
func check(grants []grant, strikes []strike, dir string) error {
	slices.SortFunc(grants, func(a, b grant) int { return cmp.Compare(a.token, b.token) })
	for from := 0; from < len(grants); from += window - overlap {
		part := grants[from:min(from+window, len(grants))]
		var operations []porcupine.Operation
		for _, g := range part {
			operations = append(operations, g.operations(strikes)...)
		}
		result, info := porcupine.CheckOperationsVerbose(fencedLock, operations, time.Minute)
		if result == porcupine.Ok {
			continue
		}
		verdict := fmt.Sprintf("Porcupine's verdict on the tokens %d to %d is %s", part[0].token, part[len(part)-1].token, result)
		info.AddAnnotations(annotations(strikes))
		picture, err := draw(info, dir)
		if err != nil {
			return fmt.Errorf("%s; there is no picture: %w", verdict, err)
		}
		return fmt.Errorf("%s; see %s", verdict, picture)
	}
	return nil
}

func annotations(strikes []strike) []porcupine.Annotation {
	var all []porcupine.Annotation
	for _, s := range strikes {
		tag := fmt.Sprint("faults at session ", s.client)
		all = append(all, porcupine.Annotation{Tag: tag, Start: int64(s.from), End: int64(s.to), Description: s.name})
	}
	return all
}

func draw(info porcupine.LinearizationInfo, dir string) (path string, err error) {
	file, err := os.CreateTemp(dir, "coord-history-*.html")
	if err != nil {
		return "", err
	}
	return file.Name(), cmp.Or(porcupine.Visualize(fencedLock, info, file), file.Close())
}
