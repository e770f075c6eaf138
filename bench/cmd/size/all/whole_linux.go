//go:build whole

package main

import (
	"fmt"

	"github.com/corral/corral/backoff"
	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/oomscore"
	"github.com/corral/corral/procs"
)

// These are the other exported functions and methods.
func init() {
	fmt.Println([]any{
		backoff.After, backoff.Delay, backoff.Permanent, backoff.Policy.Delay,
		cgroupslib.CPUUsage.MHz, cgroupslib.LinearShares, cgroupslib.Shares, cgroupslib.Weight, cgroupslib.CPUWeight.MarshalBinary,
		cgroupslib.CPUWeight.MarshalText, cgroupslib.CPUWeight.Shares, cgroupslib.CPUWeight.String,
		(*cgroupslib.CPUWeight).UnmarshalBinary, (*cgroupslib.CPUWeight).UnmarshalText, cgroupslib.CPUWeight.Weight,
		cgroupslib.Adopt, cgroupslib.At, cgroupslib.Existing, cgroupslib.RequireDelegated, cgroupslib.Under,
		(*cgroupslib.Group).Child, (*cgroupslib.Group).Children, (*cgroupslib.Group).Dir, (*cgroupslib.Group).Enforceable,
		(*cgroupslib.Group).Frozen, (*cgroupslib.Group).Limits, (*cgroupslib.Group).Location, (*cgroupslib.Group).Owned,
		(*cgroupslib.Group).Sampler, (*cgroupslib.Group).Settable, (*cgroupslib.Group).String, (*cgroupslib.Host).ClaimLocation,
		(*cgroupslib.Host).Features, (*cgroupslib.Host).Mode, (*cgroupslib.Host).OpenAt, (*cgroupslib.Host).Self, cgroupslib.Max,
		cgroupslib.ParseLimit, cgroupslib.Limit.MarshalBinary, cgroupslib.Limit.MarshalText, cgroupslib.Limit.String,
		(*cgroupslib.Limit).UnmarshalBinary, (*cgroupslib.Limit).UnmarshalText, cgroupslib.Limit.Value, cgroupslib.Limits.Validate,
		cgroupslib.Location.String, cgroupslib.Metric[uint64].MarshalJSON, cgroupslib.Metric[uint64].String,
		(*cgroupslib.Metric[uint64]).UnmarshalJSON, cgroupslib.WithControllers, cgroupslib.WithMountPoint, cgroupslib.DryRun,
		cgroupslib.KillInUse, cgroupslib.WithGrace, (*cgroupslib.Sampler).Close, (*cgroupslib.Sampler).Sample, cgroupslib.Force,
		cgroupslib.Skipped.String, cgroupslib.Stats.CPUSince,
		cpuset.ResetAffinity, cpuset.SetAffinity, cpuset.Grade.String, cpuset.WithNomadLayout, cpuset.WithSystem,
		(*cpuset.Partition).Group, (*cpuset.Partition).ReserveFunc, (*cpuset.Partition).Status, (*cpuset.ReservedError).Error,
		(*cpuset.ReservedError).Unwrap, cpuset.Affinity, cpuset.Effective, cpuset.MustParse, cpuset.Of, cpuset.ParseMask,
		cpuset.Set.All, cpuset.Set.Contains, cpuset.Set.Difference, cpuset.Set.Intersection, cpuset.Set.IsEmpty,
		cpuset.Set.IsSubsetOf, cpuset.Set.Len, cpuset.Set.MarshalBinary, cpuset.Set.MarshalText, cpuset.Set.Mask,
		cpuset.Set.Overlaps, (*cpuset.Set).Set, cpuset.Set.String, cpuset.Set.Union, (*cpuset.Set).UnmarshalBinary,
		(*cpuset.Set).UnmarshalJSON, (*cpuset.Set).UnmarshalText, cpuset.ReadTopology, (*cpuset.Topology).Cores,
		(*cpuset.Topology).Distance, (*cpuset.Topology).Isolated, (*cpuset.Topology).MaxMHz, (*cpuset.Topology).MemoryNodes,
		(*cpuset.Topology).Nodes, (*cpuset.Topology).OfGrade, (*cpuset.Topology).Online, (*cpuset.Topology).Packages,
		(*cpuset.Topology).Parse, (*cpuset.Topology).TotalMHz,
		netnsutil.Open, netnsutil.Procs, netnsutil.WithAdoption, netnsutil.WithDir, netnsutil.WithRecordDir, netnsutil.DryRun,
		netnsutil.KillInUse, netnsutil.WithConcurrency, netnsutil.WithGrace, netnsutil.WithTearDown, (*netnsutil.Store).Ensure,
		(*netnsutil.Store).List, (*netnsutil.Store).Path, (*netnsutil.Store).ReconcileEvery,
		oomscore.Get, oomscore.WatchHigh,
		procs.OpenLog, procs.ParseSignal, procs.WithHelper, procs.Handle.Equal, procs.Handle.MarshalBinary, procs.Handle.MarshalJSON,
		procs.Handle.Process, (*procs.Handle).UnmarshalBinary, (*procs.Handle).UnmarshalJSON, procs.Find, (*procs.StartError).Error,
		(*procs.StartError).Unwrap, procs.SignalAll, procs.Probe, procs.Adopt, (*procs.Task).Cgroup, (*procs.Task).Containment,
		(*procs.Task).Exit, (*procs.Task).ForwardSignals, (*procs.Task).Handle, (*procs.Task).PID, (*procs.Task).Resize,
	}...)
}
