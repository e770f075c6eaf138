//go:build cgo && !osusergo

package launch

const usersAreInFiles = false
