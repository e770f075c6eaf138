package launch

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/corral/corral/internal/errs"
)

// pathMax is PATH_MAX of Linux, which counts the final NUL.
const pathMax = 4096

// Absolute checks a path from a spec, and makes it mean the same to any process. It
// does not clean it: "link/.." is not ".". An empty path stays empty.
func Absolute(path string) (string, error) {
	if path != "" && !filepath.IsAbs(path) && len(path) < pathMax {
		dir, err := syscall.Getwd()
		if err != nil {
			return "", os.NewSyscallError("getcwd", err)
		}
		path = strings.TrimSuffix(dir, "/") + "/" + path
	}
	return path, checkText(path)
}

// checkText refuses what can be no path or name.
func checkText(text string) error {
	if len(text) >= pathMax || strings.Contains(text, "\x00") {
		return Fail(StepSpec, errs.Invalidf("%.64q is longer than %d bytes, or holds a NUL", text, pathMax-1))
	}
	return nil
}
