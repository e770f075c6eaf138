// Package netnsdial dials and listens inside a network namespace, for health
// checks and proxies.
//
// A path may name any network namespace, whoever made it. Entering one needs
// Linux and CAP_SYS_ADMIN, and fails with the errors of [netnsutil.Do].
//
// Only the socket is inside. A host name is looked up outside, by the caller's
// resolver. Give an IPv6 zone as a number: package net keeps one table of
// interface names for the whole process.
package netnsdial
