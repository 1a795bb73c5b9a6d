package testserver

import (
	"context"
	"errors"
)

func (kubernetes) entries(context.Context, *Server, string, string) ([]Entry, error) {
	return nil, errors.ErrUnsupported
}

func (kubernetes) deleteEntry(context.Context, *Server, Entry) error { return errors.ErrUnsupported }

func (kubernetes) expireSession(context.Context, *Server, Entry) error { return errors.ErrUnsupported }
