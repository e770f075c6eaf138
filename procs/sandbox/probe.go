package sandbox

// Support says which parts of a [Policy] the caller can use on this host.
type Support struct {
	// NoNewPrivs is whether Policy.NoNewPrivs works.
	NoNewPrivs bool `json:"no_new_privs"`

	// Capabilities is what Capabilities.Keep may hold, spelled "CAP_NET_RAW".
	Capabilities []string `json:"capabilities"`

	// Landlock is the kernel's Landlock ABI version. It is 0, and Policy.Paths
	// is refused, if Landlock is not built in, not enabled, or filtered out.
	Landlock int `json:"landlock"`

	// Truncate is whether Policy.Paths stops truncation. If not, it needs
	// Paths.TolerateTruncate.
	Truncate bool `json:"truncate"`
}

// Probe asks the kernel what it supports, and changes nothing. Off Linux the
// error matches [errors.ErrUnsupported].
func Probe() (Support, error) { return probe() }
