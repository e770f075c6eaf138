// Package sandbox runs a test binary again in mount and network namespaces of
// its own, with an empty /run. For a plain user it adds a user namespace.
package sandbox
