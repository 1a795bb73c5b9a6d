// Package process tests holders that are processes of their own, by killing and
// pausing them.
package process
