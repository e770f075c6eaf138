package netnscni

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/types/create"
)

// A Result is what the plugins gave a namespace.
type Result struct {
	// Addresses are those inside the namespace.
	Addresses []netip.Prefix
	// DNS is for the task's resolv.conf, which it is up to the caller to write.
	DNS DNS
	// JSON is the whole result, in the format of the list's cniVersion.
	JSON json.RawMessage
}

// DNS has the settings of a resolver.
type DNS struct {
	Nameservers []string
	Domain      string
	Search      []string
	Options     []string
}

// checkNoNulls refuses a plugin's output that libcni would crash on when it converts
// between versions.
func checkNoNulls(output []byte) error {
	var lists struct{ Interfaces, IPs, Routes []*struct{} }
	_ = json.Unmarshal(output, &lists) // libcni reports the other faults
	if slices.Contains(slices.Concat(lists.Interfaces, lists.IPs, lists.Routes), nil) {
		return errors.New("its result has a null among the interfaces, addresses or routes")
	}
	return nil
}

func parseResult(data []byte) (Result, error) {
	if err := checkNoNulls(data); err != nil {
		return Result{}, err
	}
	versioned, err := create.CreateFromBytes(data)
	if err != nil {
		return Result{}, fmt.Errorf("read the plugins' result: %w", err)
	}
	all, err := current.GetResult(versioned)
	if err != nil {
		return Result{}, fmt.Errorf("read the plugins' result: %w", err)
	}
	result := Result{DNS: DNS(all.DNS), JSON: data}
	for _, ip := range all.IPs {
		if i := ip.Interface; i != nil && *i >= 0 && *i < len(all.Interfaces) && all.Interfaces[*i].Sandbox == "" {
			continue // of a link on the host
		}
		address, err := netip.ParsePrefix(ip.Address.String())
		if err != nil {
			return Result{}, fmt.Errorf("read the plugins' result: %w", err)
		}
		result.Addresses = append(result.Addresses, address)
	}
	return result, nil
}
