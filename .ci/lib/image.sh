# shellcheck shell=bash
# Part of .ci/vm: puts together the files of a guest.

# add_programs ROOT PATH... copies programs of this machine and their shared libraries.
add_programs() {
	local path
	for path in "${@:2}"; do
		[ -e "$path" ] || die "$path is missing: run bash .ci/run install"
	done
	ldd "${@:2}" | grep -oP '(?<=\s)/\S+' | sort -u | xargs cp -L --parents -t "$1" "${@:2}"
}

archive() { (cd "$1" && chmod -R a+rX,go-w . && find . | cpio -o -H newc -R 0:0 --quiet); }

for_guest() { CGO_ENABLED=0 GOOS=linux GOARCH=${VM_GOARCH:-$arch} "$@"; }

# build_base makes what all guests of $arch share.
build_base() {
	local root=$work/$arch/base path
	mkdir -p "$root"/{bin,dev,mnt,proc,run,src,sys,tmp,usr,var,corral/bin}
	cp -r "$top/.ci/guest/common/." "$root"
	if [ "$arch" = amd64 ]; then
		cp "$(command -v busybox)" "$root/bin/"
		add_programs "$root" /bin/ip /sbin/dmsetup
		mv "$root"/sbin/* "$root/bin/" && rmdir "$root/sbin"
	else
		cp -r "$kept/user/." "$root"
	fi
	ln -s ../run "$root/var/run"
	ln -s bin "$root/sbin" && ln -s ../bin "$root/usr/bin" && ln -s ../bin "$root/usr/sbin"
	tar -cC "$src" --exclude=.git . | tar -xC "$root/src"
	for path in $(go list -C "$top" -f '{{if eq .Name "main"}}{{.ImportPath}}{{end}}' ./examples/...); do
		for_guest go build -C "$top" -buildvcs=false -ldflags='-s -w' -o "$root/corral/bin/$path" "$path"
		ln -s "/corral/bin/$path" "$root/bin/example-${path##*/}"
	done
	archive "$root" >"$work/$arch/base.cpio"
}

# build_tests compiles the tests that $guest runs, unless an earlier guest has.
build_tests() {
	local path
	packages | while read -r path; do [ -f "$work/$arch/tests/$path.test" ] || echo "$path"; done |
		for_guest xargs -r -P "$(nproc)" -I{} go test -c -vet=off -ldflags='-s -w' -o "$work/$arch/tests/{}.test" {} ||
		die "the tests do not compile"
}

# build_releases builds the released drivers, once, if $guest needs them.
build_releases() {
	if [ "$arch" = amd64 ] && [ ! -d "$work/releases" ] && [ -e "$top/.git" ] && needs | grep -x releases >/dev/null; then
		for_guest "$top/.ci/compat" drivers "$work/releases" || die "cannot build the released drivers"
	fi
}

# build_guest ROOT adds what is particular to $guest. Unpacking is emulated too,
# so it gets only the tests that it runs and the programs that they need.
build_guest() {
	local root=$1 need modules=(veth dummy 8021q macvlan bridge brd loop bfq sch_teql dm-mod fuse)
	mkdir -p "$root"/{bin,corral/test}
	packages | sed 's/$/.test/' |
		(cd "$work/$arch/tests" && xargs -r cp -l --parents -t "$root/corral/test")
	for need in $(needs); do
		[ "$arch" = amd64 ] || continue # the programs are this machine's
		case $need in
		bwrap | crun | strace) add_programs "$root" "/bin/$need" ;;
		cni) add_programs "$root" /usr/lib/cni/{bridge,ptp,vlan,host-local,portmap} ;;
		releases) # outside a git checkout there are none, and their tests skip
			[ ! -d "$work/releases" ] || cp -rl "$work/releases" "$root/corral/"
			;;
		iptables)
			add_programs "$root" /sbin/xtables-nft-multi /usr/lib/x86_64-linux-gnu/xtables/*.so
			mv "$root/sbin/xtables-nft-multi" "$root/bin/" && rmdir "$root/sbin"
			ln -s xtables-nft-multi "$root/bin/iptables" && ln -s xtables-nft-multi "$root/bin/ip6tables"
			modules+=(nft_compat nft_chain_nat xt_{nat,MASQUERADE,addrtype,comment,conntrack,mark,multiport,tcpudp})
			[ "$kernel" != 5.10 ] || modules+=(nft_counter)
			;;
		*) die "unknown need $need: see .ci/vm -h" ;;
		esac
	done
	add_modules "$root" "${modules[@]}"
	if [ "$layout" = systemd ]; then
		cp -r "$top/.ci/guest/systemd/." "$root"
		add_programs "$root" /lib/systemd/systemd /bin/{systemctl,systemd-run,dbus-daemon}
		cp --parents -t "$root" /usr/share/dbus-1/{system.conf,session.conf,system.d/org.freedesktop.systemd1.conf}
	fi
}
