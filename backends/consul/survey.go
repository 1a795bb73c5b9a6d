package consul

import (
	"context"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/names"
)

// Survey takes the entries from one listing, since Consul has no pages. Renewals have a
// connection of their own.
func (l *lease) Survey(ctx context.Context, path string, deep bool, report func(...driver.LineInfo)) error {
	s := &survey{lease: l, progress: func() { report() }, lines: map[string][]driver.EntryInfo{}}
	prefix := l.allLines() + names.Dir(path)[1:]
	if !deep {
		prefix = l.dir(path)
	}
	if err := s.addEntries(ctx, prefix); err != nil {
		return err
	}
	if err := s.addNativeHolders(ctx, path, deep); err != nil {
		return err
	}
	for path, entries := range s.lines {
		report(driver.LineInfo{Path: path, Entries: entries})
	}
	return nil
}

// A survey is one call of Survey.
type survey struct {
	*lease
	progress func()
	lines    map[string][]driver.EntryInfo // by path
}

// addEntries adds the entries whose keys have a prefix.
func (s *survey) addEntries(ctx context.Context, prefix string) error {
	var pairs map[string]*api.KVPair
	err := s.listWhole(ctx, prefix, func() (err error) {
		pairs, err = s.listByKey(ctx, prefix)
		return err
	})
	if err != nil {
		return err
	}
	byPath, anyRewritten := map[string]api.KVPairs{}, false
	for key, pair := range pairs {
		if path, _, ok := strings.Cut(key[len(s.allLines())-1:], "/"+names.Reserved+"/"); ok && path != "" {
			byPath[path], anyRewritten = append(byPath[path], pair), anyRewritten || rewritten(pair)
		}
	}
	var originals map[string]*api.KVPair
	if anyRewritten {
		if originals, err = s.listByKey(ctx, s.allOriginals()); err != nil {
			return err
		}
	}
	for path, inLine := range byPath {
		dir := s.dir(path)
		for _, e := range lineOf(dir, inLine) {
			info := driver.EntryInfo{Entry: e}
			if key, ours := s.originalKey(e.Name); ours {
				info.Since = joinedAt(pairs[dir+e.Name].Flags)
				if original := originals[key]; original != nil && original.Flags == e.Token {
					info.Original = original.Value
				}
			}
			s.lines[path] = append(s.lines[path], info)
		}
	}
	return nil
}

func (s *survey) listByKey(ctx context.Context, prefix string) (map[string]*api.KVPair, error) {
	pairs, err := s.list(ctx, prefix)
	s.progress()
	byKey := make(map[string]*api.KVPair, len(pairs))
	for _, pair := range slices.DeleteFunc(pairs, func(p *api.KVPair) bool { return p == nil || !strings.HasPrefix(p.Key, prefix) }) {
		byKey[pair.Key] = pair
	}
	return byKey, err
}
