// Package netnslink connects a network namespace to the host with a veth pair, and
// reads its traffic counters. Other kinds of link are for package netnscni.
//
// A path may name any network namespace, whoever made it. The host is the namespace
// of the calling thread. The calls need Linux, CAP_SYS_ADMIN and CAP_NET_ADMIN, and
// hold at most 4 descriptors.
//
// # What it does not promise
//
// It changes no sysctl or firewall rule. So a task can reach the host and the host
// can reach it, but to go further it needs the host to forward, and perhaps to
// masquerade. It chooses no addresses: the caller does. It does not keep a task that
// has CAP_NET_ADMIN from taking other addresses.
package netnslink
