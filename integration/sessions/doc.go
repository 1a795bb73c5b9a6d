// Package sessions checks that a minority of silent or dead hosts costs a session nothing.
package sessions
