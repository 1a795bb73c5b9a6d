package address

import (
	"errors"
	"regexp"
)

// quotes include the marks that editors add and nobody sees.
const quotes = "\"'`“”‘’<>\ufeff\u200b"

var (
	// unixSocket does not match a URL with an '@', in which "unix" may be a user.
	unixSocket     = regexp.MustCompile(`(?i)^\w+://unixs?:/[^\s,;?&#"'@][^@]*$`)
	quoted         = regexp.MustCompile(`^\[?[` + quotes + `]`)
	assignment     = regexp.MustCompile(`^(?:export +)?[\w.-]+(?: *= *|: +)["']?(?:[\w+:]+://|\w+=\w)`)
	settingsList   = regexp.MustCompile(`^[\w :]+=[^;]*;`)
	prefixedScheme = regexp.MustCompile(`^(?:\w+:)+[\w+]+://`)
)

// checkNotation refuses what people paste in place of a URL. It says what the text is, and quotes none of it.
func checkNotation(text string) error {
	const form = "; the form is scheme://host,host/namespace"
	switch {
	case unixSocket.MatchString(text):
		return errors.New("URL names a Unix socket with unix:, which no backend takes; name the server's TCP port, or the socket's directory if the backend allows that")
	case validScheme.MatchString(text):
		return nil
	case quoted.MatchString(text):
		return errors.New("URL has quotes or other marks around it")
	case assignment.MatchString(text):
		return errors.New("URL starts with a variable's name; give only the value")
	case settingsList.MatchString(text):
		return errors.New("URL is another client's list of settings" + form)
	case prefixedScheme.MatchString(text):
		return errors.New("URL has another client's prefix before its scheme" + form)
	}
	return errors.New("URL does not start with a scheme" + form)
}
