// Package oci takes the resources of an OCI runtime specification, as containerd,
// Docker and Kubernetes write them. [Convert] turns them into limits, device rules and
// CPU sets, and [Resources.Create] makes a group that has them all.
//
// Nothing is dropped: a setting that has no counterpart is an error that names it.
// docs/from-containerd.md lists those, and where the result differs from crun's.
//
// It imports package devices, and adds as much to a binary.
package oci
