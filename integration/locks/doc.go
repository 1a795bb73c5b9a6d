// Package locks plays, on real servers, the situations that Apache Curator's
// tests cover and that its bugs arose in. A test's comment gives Curator's names
// for them.
package locks
