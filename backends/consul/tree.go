package consul

import (
	"context"
	"errors"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/names"
)

const linesInfix = "/" + names.Reserved + "/lines"

// ReadTree adds the lines of the other spellings, which no survey of this namespace shows.
// A switch that missed their holders would give their locks out again on TO.
func (l *lease) ReadTree(ctx context.Context) (driver.Tree, error) {
	tree, err := l.Tree.ReadTree(ctx)
	if err != nil {
		return driver.Tree{}, err
	}
	tops, err := l.otherTops(ctx)
	if err != nil {
		return driver.Tree{}, err
	}
	for top := range tops {
		lines, err := l.linesBelow(ctx, top)
		if err != nil {
			return driver.Tree{}, err
		}
		tree.OtherLines = append(tree.OtherLines, lines...)
	}
	return tree, nil
}

// otherTops returns this namespace as those around it spell it, and the root of each namespace
// inside it that has an entry.
func (l *lease) otherTops(ctx context.Context) (map[spelling]bool, error) {
	tops, own := map[spelling]bool{}, l.cfg.Namespace
	for i := range len(own) {
		if own[i] == '/' {
			tops[spelling{own[:i], own[i:]}] = true
		}
	}
	keys, err := l.allKeys(ctx, l.key("/"))
	for _, key := range keys {
		if namespace, _, ok := strings.Cut("/"+key, linesInfix+"/"); ok && len(namespace) > len(own) {
			tops[spelling{namespace: namespace}] = true
		}
	}
	return tops, err
}

// linesBelow returns another namespace's lines below one of its paths, with this namespace's
// paths. The least rights end at the namespace, so it passes over what the token may not read.
func (l *lease) linesBelow(ctx context.Context, top spelling) (lines []driver.LineInfo, _ error) {
	all := top.namespace + linesInfix
	pairs, err := l.list(ctx, (all + top.path + "/")[1:])
	if err != nil && !errors.Is(err, driver.ErrDenied) {
		return nil, err
	}
	byPath := map[string]api.KVPairs{}
	for _, pair := range pairs {
		if pair == nil {
			continue
		}
		if path, _, ok := strings.Cut(strings.TrimPrefix("/"+pair.Key, all), "/"+names.Reserved+"/"); ok && len(path) > len(top.path) {
			byPath[path] = append(byPath[path], pair)
		}
	}
	for path, inLine := range byPath {
		line := driver.LineInfo{Path: strings.TrimPrefix(top.namespace+path, l.cfg.Namespace)}
		for _, e := range lineOf(spelling{top.namespace, path}.dir(), inLine) {
			line.Entries = append(line.Entries, driver.EntryInfo{Entry: e})
		}
		lines = append(lines, line)
	}
	return lines, nil
}
