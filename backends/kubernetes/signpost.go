package kubernetes

import (
	"cmp"
	"context"
	"encoding/base64"

	"github.com/coord/coord/driver"
)

func (l *lease) ReadSignpost(ctx context.Context) (driver.Signpost, error) {
	return l.signpostOf(ctx, l.namespace)
}

func (l *lease) Namespace() string { return l.namespace }

// FindSignposts has no denial of one signpost to report, since the rights cover every Lease.
func (l *lease) FindSignposts(ctx context.Context, namespaces []string) ([]driver.FoundSignpost, error) {
	found := make([]driver.FoundSignpost, len(namespaces))
	for i, namespace := range namespaces {
		var err error
		if found[i].Signpost, err = l.signpostOf(ctx, namespace); err != nil {
			return nil, err
		}
	}
	return found, nil
}

func (l *lease) signpostOf(ctx context.Context, namespace string) (driver.Signpost, error) {
	o, err := l.api.find(ctx, getting(kindSignpost.nameFor(namespace)))
	if err != nil || o == nil {
		return driver.Signpost{}, err
	}
	if err := o.checkFormat(); err != nil {
		return driver.Signpost{}, err
	}
	data, err := base64.StdEncoding.DecodeString(o.Annotations[signpostKey])
	if err != nil {
		return driver.Signpost{}, o.damaged(signpostKey)
	}
	return driver.Signpost{Data: data, Version: o.Version}, nil
}

func (l *lease) WriteSignpost(ctx context.Context, next driver.Signpost) error {
	return l.WriteSignpostAt(ctx, "", next)
}

func (l *lease) WriteSignpostAt(ctx context.Context, path string, next driver.Signpost) error {
	namespace := l.namespace + path
	name, text := kindSignpost.nameFor(namespace), base64.StdEncoding.EncodeToString(next.Data)
	r := patching(name, annotating(next.Version, map[string]string{signpostKey: text}))
	if next.Version == 0 {
		o := newObject(kindSignpost, name)
		o.Annotations[pathKey], o.Annotations[signpostKey] = cmp.Or(namespace, "/"), text
		r = creating(o)
	}
	_, err := l.api.object(ctx, r)
	if overtaken(err) {
		return driver.ErrBadVersion
	}
	return err
}

func (l *lease) WatchSignpost(ctx context.Context) (driver.Signal, error) {
	_, changed, err := l.signalOf(ctx, kindSignpost.nameFor(l.namespace))
	return changed, err
}
