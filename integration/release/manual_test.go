package release

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	codeBlock  = regexp.MustCompile("(?ms)^[ \t]*```(\\w*)[^\n]*\n(.*?)^[ \t]*```")
	codeSpan   = regexp.MustCompile("`[^`\n]*`")
	link       = regexp.MustCompile(`(?m)\]\(([^)\s]+)[^)]*\)|^\[[^\]]+\]: +(\S+)`)
	heading    = regexp.MustCompile(`(?m)^#+ +(.*?) *$`)
	notInSlugs = regexp.MustCompile(`[^\pL\pN _-]`)
)

// filesEnding returns the repository's files whose names have a suffix.
func filesEnding(t *testing.T, suffix string) (files []string) {
	check(t, fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case strings.HasSuffix(name, suffix):
			files = append(files, name)
		}
		return nil
	}))
	return files
}

func pages(t *testing.T) []string {
	pages := filesEnding(t, ".md")
	if !slices.Contains(pages, "README.md") {
		t.Errorf("no README.md among %v", pages)
	}
	return pages
}

// unindent trims every line, and puts each between line breaks.
func unindent(code string) string {
	var out strings.Builder
	out.WriteByte('\n')
	for line := range strings.Lines(strings.TrimSpace(code)) {
		out.WriteString(strings.TrimSpace(line) + "\n")
	}
	return out.String()
}

func TestGoInTheManualIsCopiedFromSource(t *testing.T) {
	t.Parallel()
	var sources []string
	for _, file := range filesEnding(t, ".go") {
		sources = append(sources, unindent(read(t, file)))
	}
	blocks := 0
	for _, page := range pages(t) {
		for _, block := range codeBlock.FindAllStringSubmatch(read(t, page), -1) {
			if block[1] != "go" {
				continue
			}
			blocks++
			code := unindent(block[2])
			if !slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, code) }) {
				t.Errorf("%s has lines that are in no .go file:\n%s", page, block[2])
			}
		}
	}
	if blocks == 0 {
		t.Error("found no Go in the manual")
	}
}

func TestLinksInTheManualResolve(t *testing.T) {
	t.Parallel()
	prose := func(page string) string { return codeBlock.ReplaceAllString(read(t, page), "") }
	links := 0
	for _, page := range pages(t) {
		for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(prose(page), ""), -1) {
			target := match[1] + match[2]
			if strings.Contains(target, ":") {
				continue
			}
			links++
			file, anchor, _ := strings.Cut(target, "#")
			if file == "" {
				file = path.Base(page)
			}
			file = path.Join(path.Dir(page), file)
			if _, err := fs.Stat(os.DirFS(root), file); err != nil {
				t.Errorf("%s links to %s: %v", page, target, err)
			} else if anchor != "" && path.Ext(file) == ".md" && !slices.Contains(anchors(prose(file)), anchor) {
				t.Errorf("%s links to %s, which is no heading", page, target)
			}
		}
	}
	if links == 0 {
		t.Error("found no links in the manual")
	}
}

// anchors returns the names that GitHub gives a page's headings.
func anchors(page string) (names []string) {
	for _, match := range heading.FindAllStringSubmatch(page, -1) {
		names = append(names, strings.ReplaceAll(notInSlugs.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return names
}
