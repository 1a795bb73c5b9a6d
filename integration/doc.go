// Package integration is the roof over the tests that need real servers or processes.
//
// A test that is about one backend is in that backend's folder, and any other test is
// in the folder of the feature that it checks. How the servers are run, such as in a
// cluster, with TLS or behind a proxy, is part of a test's scene and never a folder.
//
// Every test sets its scene in the same way, which package rig/fixture describes.
package integration
