package kubernetes

import (
	"cmp"
	"context"
	"encoding/base64"

	"github.com/coord/coord/driver"
)

func (c *conn) signpostName() string { return kindSignpost.nameFor(c.namespace) }

func (l *lease) ReadSignpost(ctx context.Context) (driver.Signpost, error) {
	o, err := l.api.find(ctx, getting(l.signpostName()))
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
	name, text := l.signpostName(), base64.StdEncoding.EncodeToString(next.Data)
	r := patching(name, annotating(next.Version, map[string]string{signpostKey: text}))
	if next.Version == 0 {
		o := newObject(kindSignpost, name)
		o.Annotations[pathKey], o.Annotations[signpostKey] = cmp.Or(l.namespace, "/"), text
		r = creating(o)
	}
	_, err := l.api.object(ctx, r)
	if overtaken(err) {
		return driver.ErrBadVersion
	}
	return err
}

func (l *lease) WatchSignpost(ctx context.Context) (driver.Signal, error) {
	_, changed, err := l.signalOf(ctx, l.signpostName())
	return changed, err
}
