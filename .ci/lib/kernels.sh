# shellcheck shell=bash
# Part of .ci/vm: downloads Debian's kernels into the cache, and picks their modules.

# The parts of a kernel's package that the cache keeps.
kept_paths=('*/modules.*' '*/kernel/block/*' '*/kernel/crypto/*' '*/kernel/lib/*' '*/kernel/net/*'
	'*/kernel/drivers/block/*' '*/kernel/drivers/dax/*' '*/kernel/drivers/md/*' '*/kernel/fs/fuse/*'
	'*/kernel/fs/overlayfs/*' '*/veth.ko*' '*/dummy.ko*' '*/macvlan.ko*' '*/tun.ko*')

# cache_dir prints where $kernel is kept. The name changes with what is kept.
cache_dir() { echo "$cache/$kernel-$(cksum <<<"${kept_paths[*]}" | cut -d' ' -f1)"; }

# from_suite apt-get|apt-cache ARG... uses $suite and $arch of the machine's own Debian
# source, through a private configuration. With no suite it is the machine's apt.
from_suite() {
	[ -n "$suite" ] || { "$1" -o APT::Sandbox::User="$(id -un)" "${@:2}"; return; }
	local dir=$cache/apt/$suite-$arch uri
	local options=(-o Dir::State="$dir" -o Dir::State::status="$dir/status" -o Dir::Cache="$dir/cache"
		-o Dir::Etc::SourceList="$dir/sources.list" -o Dir::Etc::SourceParts="$dir/none"
		-o APT::Architecture="$arch" -o APT::Architectures="$arch" -o APT::Sandbox::User="$(id -un)")
	if [ ! -f "$dir/ready" ]; then
		mkdir -p "$dir"/{lists/partial,cache/archives/partial,none} && : >"$dir/status"
		uri=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Identifier: Packages' | sort -u | sed -n 1p)
		echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $uri $suite main" >"$dir/sources.list"
		apt-get "${options[@]}" -qq update >&2 && touch "$dir/ready"
	fi
	"$1" "${options[@]}" "${@:2}"
}

# download DIR PACKAGE... puts the packages' files in DIR.
download() {
	mkdir -p "$1"
	(cd "$1" && from_suite apt-get download -qq "${@:2}") || die "cannot download ${*:2}"
}

# fetch_kernel unpacks Debian's package, without installing it, into $kept.
fetch_kernel() {
	local meta=linux-image-$arch dir=$work/kernel-$kernel package version deb
	[ "$kernel" != 6.12 ] || meta=linux-image-$kernel-$arch
	package=$(from_suite apt-cache depends "$meta" | awk '/Depends: linux-image/ && !n++ { print $2 }') || true
	[ -n "$package" ] || die "apt does not know $meta: run apt-get update"
	version=${package#linux-image-}
	if [ "$kernel" = newest ]; then # Debian has split the package
		download "$dir" linux-{base,binary,modules}-"$version"
	else
		download "$dir" "$package"
	fi
	mkdir -p "$dir"/{files,kept/lib}
	for deb in "$dir"/*.deb; do
		# No kernel has every path, so tar fails. What a guest lacks is found when it is put together.
		dpkg-deb --fsys-tarfile "$deb" | tar -xC "$dir/files" --wildcards '*/vmlinuz*' "${kept_paths[@]}" 2>/dev/null || true
	done
	cp "$(find "$dir/files" -type f -name 'vmlinuz*' -print -quit)" "$dir/kept/vmlinuz"
	mv "$(find "$dir/files" -type d -path '*/lib/modules' -print -quit)" "$dir/kept/lib/"
	depmod -b "$dir/kept" "$version"
	[ "$arch" = amd64 ] || fetch_userland "$dir/user" "$dir/kept/user"
	rm -rf "$kept" && mv -T "$dir/kept" "$kept" && rm -r "$dir"
}

# fetch_userland SCRATCH ROOT puts arm64's busybox, and ip with its libraries, in ROOT.
fetch_userland() {
	local deb
	download "$1" busybox-static iproute2 libc6 libbpf1 libelf1 libmnl0 libbsd0 libmd0 libcap2 zlib1g
	for deb in "$1"/*.deb; do dpkg-deb -x "$deb" "$1/files"; done
	mkdir -p "$2"/{bin,lib}
	cp "$1"/files/bin/{busybox,ip} "$2/bin"
	cp -L "$1"/files/{,usr/}lib/aarch64-linux-gnu/*.so.? "$2/lib"
}

# add_modules ROOT MODULE... copies modules and what they depend on, numbered in
# the order in which they load.
add_modules() {
	local order module
	mkdir -p "$1/corral/modules"
	modprobe -C /dev/null -d "$kept" -S "$(ls "$kept/lib/modules")" -a --show-depends "${@:2}" |
		awk '$1 == "insmod" && !seen[$2]++ { printf "%02d %s\n", ++n, $2 }' |
		while read -r order module; do
			xz -dcf "$module" >"$1/corral/modules/$order-$(basename "${module%.xz}")"
		done
}
