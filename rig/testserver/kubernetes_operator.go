package testserver

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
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

// A storedEntry has an entry's fields, as they are written.
type storedEntry map[string]json.RawMessage

// decode gives the newest entry the token that it has yet to store: the line's version.
func (l storedLine) decode() (entries []Entry, stored []storedEntry, err error) {
	text := []byte(cmp.Or(l.Metadata.Annotations[entriesAnnotation], "[]"))
	if err := errors.Join(json.Unmarshal(text, &entries), json.Unmarshal(text, &stored)); err != nil {
		return nil, nil, fmt.Errorf("the entries of %s: %w", l.Metadata.Name, err)
	}
	for i := range entries {
		if entries[i].Key = l.Metadata.Name; entries[i].Token == 0 {
			stored[i]["token"] = json.RawMessage(l.Metadata.ResourceVersion)
			entries[i].Token, err = strconv.ParseUint(l.Metadata.ResourceVersion, 10, 64)
		}
	}
	return entries, stored, err
}

// LineName returns the name of the Lease object that holds a line on Kubernetes.
func LineName(namespace, path string) string {
	return fmt.Sprintf("coord-line-%.20x", sha256.Sum256([]byte(namespace+path)))
}

// entries gives each the name of its line's object as its key.
func (kubernetes) entries(ctx context.Context, s *Server, namespace, path string) (entries []Entry, err error) {
	line, err := s.readLine(ctx, LineName(namespace, path))
	if err == nil {
		entries, _, err = line.decode()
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
		if !strings.Contains(line.Metadata.Annotations[entriesAnnotation], e.Session) {
			continue // It may be one that another test has damaged.
		}
		if err := s.removeEntries(ctx, line, func(other Entry) bool { return other.Session == e.Session }); err != nil {
			return err
		}
	}
	return nil
}

// removeEntries reads the line again for as long as others write it first.
func (s *Server) removeEntries(ctx context.Context, line storedLine, doomed func(Entry) bool) error {
	for {
		entries, stored, err := line.decode()
		if err != nil || !slices.ContainsFunc(entries, doomed) {
			return err
		}
		var kept []storedEntry
		for i, e := range entries {
			if !doomed(e) {
				kept = append(kept, stored[i])
			}
		}
		err = s.rewriteLine(ctx, line, kept)
		if !refusedWith(err, http.StatusConflict) {
			return unlessMissing(err)
		}
		if line, err = s.readLine(ctx, line.Metadata.Name); err != nil {
			return err
		}
	}
}

// rewriteLine fails if the line has changed since it was read.
func (s *Server) rewriteLine(ctx context.Context, line storedLine, entries []storedEntry) error {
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
