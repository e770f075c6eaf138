# shellcheck shell=bash
# Part of .ci/vm: what each guest is, and which tests it runs.

# The guests of -g all, slowest first, so that they end together.
all_guests=6.1-hybrid,6.12-v2,5.10-v1,newest-v2,5.10-v2,6.1-v2,systemd,arm64-v2,systemd-hybrid,nomemory

# One guest of each layout runs every test, whatever //ci:skip says, and on two CPUs, so
# that races can show. More CPUs than the machine has would only wait for each other.
complete_guests='5.10-v1 6.1-hybrid 6.12-v2'

# describe GUEST sets kernel, suite, arch, layout, args (for the kernel), kept, and
#
#   purpose   if not empty, the guest runs only the tests that name this after //ci:guest
#   skips     if not empty, it heeds //ci:skip
#   cpus      how many CPUs its tests get, unless they ask for more
#   booted    how many it boots with
describe() {
	kernel=6.1 suite='' arch=amd64 layout=${1##*-} args='' purpose='' skips=$as_ci cpus=1
	case $1 in
	6.1-v2 | 6.1-v1 | 6.1-hybrid) ;;
	6.12-v2) kernel=6.12 ;;
	5.10-v2 | 5.10-v1 | 5.10-hybrid) kernel=5.10 suite=bullseye ;;
	newest-v2) kernel=newest suite=trixie-backports ;;
	arm64-v2 | arm64-v1) kernel=arm64 suite=bookworm arch=arm64 purpose=${as_ci:+arm64} cpus=2 ;;
	systemd) purpose=$1 cpus=8 ;;
	systemd-hybrid) purpose=$1 cpus=2 layout=systemd args=systemd.unified_cgroup_hierarchy=0 ;;
	nomemory) purpose=$1 layout=v2 args=cgroup_disable=memory ;;
	*) die "unknown guest $1: see .ci/vm -h" ;;
	esac
	[[ " $complete_guests " != *" $1 "* ]] || skips='' cpus=2
	# The kernel patches itself most while it boots, which is safe to emulate on one CPU.
	if [ -z "$as_ci" ]; then
		cpus=8 booted=8
	else
		[ -n "$purpose" ] && booted=$cpus || booted=1
		args+=" maxcpus=$booted"
	fi
	kept=$(cache_dir)
}

# plan prints the runs of $guest, those with the fewest CPUs first. Each line has a number
# of CPUs, an import path, a directory, and the tests that the run is to leave out, if any.
plan() {
	local path dir runs count others chosen
	while read -r path dir; do
		runs=$(awk -v guest="$guest" -v purpose="$purpose" -v skips="$skips" -v cpus="$cpus" \
			-f "$top/.ci/lib/directives.awk" "$dir"/*_test.go) || exit 125
		while read -r count chosen others; do
			[ -n "$count" ] || continue
			[ -z "$others" ] || tr '|' '\n' <<<"$chosen" | grep -P -- "${run%%/*}" >/dev/null || continue
			echo "$count $path $dir ${others:+^($others)\$}"
		done <<<"$runs"
	done <"$work/packages" | sort -snk1,1
}

# remaining LOG prints the runs of $guest that have no result in LOG.
remaining() {
	awk -v results="$(grep -aoP '^(ok  |FAIL)\t\K\S+(?=\t)' "$1" | tr '\n' ' ')" '
		BEGIN { for (i = split(results, paths); i > 0; i--) finished[paths[i]]++ }
		finished[$2]-- <= 0' "$work/$guest/plan"
}

# packages prints the import path of each package that $guest runs.
packages() { awk '!seen[$2]++ { print $2 }' "$work/$guest/plan"; }

# test_script LOG prints the lines that do the remaining runs.
test_script() {
	local count path dir skip online=$booted
	while read -r count path dir skip; do
		[ "$count" = "$online" ] || echo "online $count"
		online=$count
		echo "package $(quote "$path" "/src${dir#"$top"}" "-test.run=$run" "-test.skip=$skip" "-test.timeout=$((limit * 9 / 10))s")$flags"
	done < <(remaining "$1")
}

# needs prints what this guest's packages and -n ask for, each word once.
needs() {
	local dir
	{
		while read -r _ _ dir _; do sed -n 's|^//ci:needs ||p' "$dir"/*_test.go; done <"$work/$guest/plan"
		echo "$wanted"
	} | tr -s ', ' '\n' | sort -u
}
