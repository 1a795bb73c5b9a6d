package address

import (
	"cmp"
	"strings"

	"github.com/coord/coord/internal/kit/secret"
)

// byteOrderMark is what some Windows editors put at the start of a text file.
const byteOrderMark = "\ufeff"

// File returns the file that a parameter names, if it is given.
func (p *Params) File(name string) secret.File { return secret.Param(name, p.Text(name)) }

// Password returns the password in the file that a parameter names, and a function that
// reads the file again. With no file it returns inline, and no function.
func (p *Params) Password(name, inline string) (string, func() string) {
	file := p.File(name)
	if file.Path == "" {
		return inline, nil
	}
	if inline != "" {
		p.Fail(name, "is given together with the secret itself")
	}
	reread, err := file.Password()
	if err != nil {
		p.Err = cmp.Or(p.Err, err)
		return "", nil
	}
	return reread(), reread
}

// PasswordHint names what a password has that its owner may not see, for a denial
// to mention. It is empty if there is nothing.
func PasswordHint(password string) string {
	var found []string
	text := strings.TrimPrefix(password, byteOrderMark)
	switch {
	case strings.HasPrefix(text, "\xff\xfe") || strings.HasPrefix(text, "\xfe\xff"):
		return "the password starts with the byte-order mark of UTF-16; save its file as UTF-8"
	case text != password:
		found = append(found, "a byte-order mark (invisible white space) at its start")
	}
	trimmed := strings.TrimSpace(text)
	if !strings.HasPrefix(text, trimmed) {
		found = append(found, "white space at its start")
	}
	if strings.ContainsAny(trimmed, "\r\n") {
		found = append(found, "white space that breaks it into lines")
	}
	if !strings.HasSuffix(text, trimmed) {
		found = append(found, "white space at its end")
	}
	if found == nil {
		return ""
	}
	return "the password has " + strings.Join(found, " and ") + ", which counts as part of it"
}
