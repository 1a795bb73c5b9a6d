// Package locks tests locks and elections with random histories, with holders that are
// killed or paused, and in the situations that Apache Curator's tests cover or that its
// bugs arose in. A test's comment gives Curator's names for them.
package locks
