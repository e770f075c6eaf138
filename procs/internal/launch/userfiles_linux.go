//go:build !cgo || osusergo

package launch

// usersAreInFiles says that os/user reads /etc/passwd and /etc/group, and asks no name service.
const usersAreInFiles = true
