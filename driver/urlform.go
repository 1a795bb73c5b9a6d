package driver

// URLFormer is implemented by a [Driver] whose URLs depart from the usual form.
type URLFormer interface {
	URLForm() URLForm
}

// A URLForm says how a backend's URLs differ. The zero value is the usual form.
type URLForm struct {
	// OptionalHosts allows a URL with no host, for a driver that can find its server.
	OptionalHosts bool
	// Scope, if not empty, is what the first segment of a URL's path names, such as
	// "database". A URL must have that segment. It comes first in [Config.Namespace],
	// and the rest is the namespace within it.
	Scope string
	// Seconds lets connect_timeout be a number of seconds, as the server's own clients do.
	Seconds bool
}
