package memory

import (
	"context"

	"github.com/coord/coord/driver"
)

// batchLimit is about what a server allows.
const batchLimit = 64

func (l *lease) BatchLimit(driver.LineCall) int { return batchLimit }

// Batch gives all its joins one token, as most servers do.
func (l *lease) Batch(_ context.Context, calls []driver.LineCall) (results []driver.LineResult, err error) {
	err = l.serve(func() error {
		token := l.store.nextToken()
		results = make([]driver.LineResult, len(calls))
		for i, call := range calls {
			if path := l.namespace + call.Path; call.Join != nil {
				results[i].Line, results[i].Err = l.join(path, *call.Join, token)
			} else {
				results[i].Err = l.leave(path, *call.Leave)
			}
		}
		return nil
	})
	return results, err
}
