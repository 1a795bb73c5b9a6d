package subtree

import "fmt"

// A tally is what a line of an export says about the other lines. The first line has the
// total. Each other line says that it is counted, so the loss of the first line shows too.
//
// With no header or trailer, every line is a node, and a script may sort the lines or edit
// them. With the number on one line only, two exports differ only where their nodes do. A
// line that a person has written has no tally, and is not counted.
type tally struct {
	Total   int64 `json:"total,omitempty"`
	Counted bool  `json:"counted,omitempty"`
}

// A CountError reports a file that has not as many counted lines as its total says.
type CountError struct{ Found, Total int64 }

// add counts a line. The totals of exports that were joined add up.
func (e *CountError) add(line tally) {
	if line != (tally{}) {
		e.Found++
		e.Total += line.Total
	}
}

func (e *CountError) Error() string {
	switch {
	case e.Total == 0:
		return `the export is cut short: it lacks its first line, which has the "total"`
	case e.Found < e.Total:
		return fmt.Sprintf("the export is cut short, or has lost lines: it has %d of its %d nodes", e.Found, e.Total)
	}
	return fmt.Sprintf(`the export's total is %d, but it has %d nodes: it has part of another export, or lines were added with "counted"`, e.Total, e.Found)
}
