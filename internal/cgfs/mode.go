package cgfs

// MakeReadable undoes what the caller's umask did to a cgroup that it made. A task of
// another user has to get through to its own limits: the JVM and Go size themselves by
// them. With the usual umask this makes no system call.
func (h *Handle) MakeReadable() error {
	if d, ok := h.Raw.(interface{ makeReadable() error }); ok {
		return h.Explain("chmod", "", d.makeReadable())
	}
	return nil
}
