package memory

import (
	"bytes"
	"context"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/names"
)

func (l *lease) Namespace() string { return l.namespace }

func (l *lease) FindSignposts(_ context.Context, namespaces []string) ([]driver.FoundSignpost, error) {
	found := make([]driver.FoundSignpost, len(namespaces))
	return found, l.serve(func() error {
		for i, namespace := range namespaces {
			if r := l.store.keys[namespace+names.Signpost]; r != nil {
				found[i].Data, found[i].Version = bytes.Clone(r.Data), r.Modified
			}
		}
		return nil
	})
}
