package testserver

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
)

const entriesAnnotation = "coord/entries"

// A storedLine is the Lease object that holds a line.
type storedLine struct {
	Metadata struct {
		Name, ResourceVersion string
		Annotations           map[string]string
	}
}

func (s *Server) readLine(ctx context.Context, name string) (line storedLine, err error) {
	err = s.API(ctx, http.MethodGet, LeasesPath(Account)+"/"+name, nil, &line)
	return line, unlessMissing(err)
}

func unlessMissing(err error) error {
	if refusedWith(err, http.StatusNotFound) {
		return nil
	}
	return err
}

// decode fills each of the slices with the line's entries.
func (l storedLine) decode(into ...any) error {
	for _, entries := range into {
		if err := json.Unmarshal([]byte(cmp.Or(l.Metadata.Annotations[entriesAnnotation], "[]")), entries); err != nil {
			return fmt.Errorf("the entries of %s: %w", l.Metadata.Name, err)
		}
	}
	return nil
}

// entries gives each the name of its line's object as its key.
func (kubernetes) entries(ctx context.Context, s *Server, namespace, path string) (entries []Entry, err error) {
	name := fmt.Sprintf("coord-line-%.20x", sha256.Sum256([]byte(namespace+path)))
	line, err := s.readLine(ctx, name)
	if err == nil {
		err = line.decode(&entries)
	}
	for i := range entries {
		entries[i].Key = name
	}
	return entries, err
}

func (kubernetes) deleteEntry(ctx context.Context, s *Server, e Entry) error {
	line, err := s.readLine(ctx, e.Key)
	if err != nil {
		return err
	}
	return s.removeEntries(ctx, line, func(other Entry) bool { return other.Token == e.Token })
}

// expireSession deletes the session first, so that it can join no line that has been passed.
func (kubernetes) expireSession(ctx context.Context, s *Server, e Entry) error {
	if err := unlessMissing(s.API(ctx, http.MethodDelete, LeasesPath(Account)+"/"+e.Session, nil, nil)); err != nil {
		return err
	}
	var lines struct{ Items []storedLine }
	if err := s.API(ctx, http.MethodGet, LeasesPath(Account)+"?labelSelector=coord/kind%3Dline", nil, &lines); err != nil {
		return err
	}
	for _, line := range lines.Items {
		if err := s.removeEntries(ctx, line, func(other Entry) bool { return other.Session == e.Session }); err != nil {
			return err
		}
	}
	return nil
}

// removeEntries reads the line again for as long as others write it first.
func (s *Server) removeEntries(ctx context.Context, line storedLine, doomed func(Entry) bool) error {
	for {
		var entries []Entry
		var stored, kept []json.RawMessage
		if err := line.decode(&entries, &stored); err != nil || !slices.ContainsFunc(entries, doomed) {
			return err
		}
		for i, e := range entries {
			if !doomed(e) {
				kept = append(kept, stored[i])
			}
		}
		err := s.rewriteLine(ctx, line, kept)
		if !refusedWith(err, http.StatusConflict) {
			return unlessMissing(err)
		}
		if line, err = s.readLine(ctx, line.Metadata.Name); err != nil {
			return err
		}
	}
}

// rewriteLine fails if the line has changed since it was read.
func (s *Server) rewriteLine(ctx context.Context, line storedLine, entries []json.RawMessage) error {
	path, version := LeasesPath(Account)+"/"+line.Metadata.Name, line.Metadata.ResourceVersion
	if len(entries) == 0 {
		return s.API(ctx, http.MethodDelete, path, object{"preconditions": object{"resourceVersion": version}}, nil)
	}
	text, err := json.Marshal(entries)
	if err != nil {
		return err
	}
	metadata := object{"resourceVersion": version, "annotations": object{entriesAnnotation: string(text)}}
	return s.API(ctx, http.MethodPatch, path, object{"metadata": metadata}, nil)
}
