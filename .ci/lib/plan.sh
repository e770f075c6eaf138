# shellcheck shell=bash
# Part of .ci/vm: what each guest is, and which tests it runs.

# The guests of -g all, slowest first.
all_guests=6.12-v2,6.1-v1,newest-v2,5.10-v2,6.1-v2,5.10-v1,6.1-hybrid,systemd,arm64-v2,systemd-hybrid,nomemory

# Those that run every package on all their CPUs, so that races can show.
parallel_guests='6.12-v2 6.1-v1'

# describe GUEST sets kernel, suite, arch, layout, args (for the kernel) and kept. For a
# guest with one purpose it also sets only, which the names of its tests match, and
# whole, a glob of the packages that it runs whatever their tests are called.
describe() {
	kernel=6.1 suite='' arch=amd64 layout=${1##*-} args='' only='' whole=''
	case $1 in
	6.1-v2 | 6.1-v1 | 6.1-hybrid) ;;
	6.12-v2) kernel=6.12 ;;
	5.10-v2 | 5.10-v1 | 5.10-hybrid) kernel=5.10 suite=bullseye ;;
	newest-v2) kernel=newest suite=trixie-backports ;;
	arm64-v2 | arm64-v1)
		kernel=arm64 suite=bookworm arch=arm64
		[ -z "$as_ci" ] || only=^TestLaunch whole='procs/internal/*'
		;;
	systemd) only='Systemd(?!Hybrid)' ;;
	systemd-hybrid) layout=systemd only=SystemdHybrid args=systemd.unified_cgroup_hierarchy=0 ;;
	nomemory) layout=v2 only=DisabledAtBoot args=cgroup_disable=memory ;;
	*) die "unknown guest $1: see .ci/vm -h" ;;
	esac
	[ -z "$as_ci" ] || [ "$layout" = systemd ] || [ "$arch" = arm64 ] || args+=' maxcpus=1'
	kept=$(cache_dir)
}

# directive KEY DIR prints the words of the "//ci:KEY" lines in a package's tests.
directive() { sed -n "s|^//ci:$1 ||p" "$2"/*_test.go | tr -s ' ' '\n'; }

# names_guest KEY DIR says whether one of those words, as a glob, matches $guest.
names_guest() {
	local glob
	while read -r glob; do
		# shellcheck disable=SC2053
		[[ $guest != $glob ]] || return 0
	done < <(directive "$1" "$2")
	return 1
}

# test_pattern DIR prints the -test.run pattern of a package in this guest, and
# fails if the guest has nothing of it to run.
test_pattern() {
	local names
	[ -z "$as_ci" ] || ! names_guest skip "$1" || return 1
	# shellcheck disable=SC2053
	if [ -z "$only" ] || [[ ${1#"$top"/} = $whole ]]; then
		echo "$run"
	else
		names=$(grep -ohP '^func \KTest\w*' "$1"/*_test.go | grep -P -- "$only" | grep -P -- "${run%%/*}" | paste -sd'|') &&
			echo "^($names)\$${run#"${run%%/*}"}"
	fi
}

# remaining LOG prints the import path and the directory of each package that this
# guest runs and that has no result in LOG.
remaining() {
	local path dir
	while read -r path dir; do
		if ! grep -aqP "^(ok  |FAIL)\t\Q$path\E\t" "$1" && test_pattern "$dir" >/dev/null; then echo "$path $dir"; fi
	done <"$work/packages"
}

# test_script LOG prints the lines that run the remaining packages. Those that need
# every CPU come last, if the guest boots with one.
test_script() {
	local path dir line last=''
	while read -r path dir; do
		line="package $(quote "$path" "/src${dir#"$top"}" "-test.run=$(test_pattern "$dir")" "-test.timeout=$((limit * 9 / 10))s")$flags"
		if [[ $args = *maxcpus* ]] && { [[ " $parallel_guests " = *" $guest "* ]] || names_guest cpus "$dir"; }; then
			last+=$'\n'$line
		else
			echo "$line"
		fi
	done < <(remaining "$1")
	[ -z "$last" ] || echo "all_cpus$last"
}

# needs prints what this guest's packages and -n ask for, each word once.
needs() {
	local dir
	{
		remaining /dev/null | while read -r _ dir; do directive needs "$dir"; done
		tr , '\n' <<<"$wanted"
	} | sort -u
}
