#!/usr/bin/env bash
# Runs a command with the servers and peers that the tests need:
#
#   scripts/servers.sh go test ./integration/...
#
# Each comes from its COORD_* variable (see rig/testserver/programs.go) if
# that is set, else from this machine, else it is fetched into a cache. Nothing
# here needs root, and the tests start and stop the servers themselves. With no
# command, it prints the variables for a shell to eval. With COORD_POSTGRES_18=1, the
# PostgreSQL that it finds or fetches is version 18.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
cache=${COORD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/coord-test}
unpacked=$cache/debian/usr
# Root runs PostgreSQL and PgBouncer as nobody, who cannot see into root's home.
public=$cache/public
((EUID)) || public=${COORD_PUBLIC_CACHE:-/var/cache/coord-test}

say() { echo "servers.sh: $*" >&2; }
have() { command -v "$1" >/dev/null; }

# own_apt is apt-get with package lists of its own, because updating the system's takes root.
own_apt() {
	have apt-get && mkdir -p "$cache/apt/lists/partial" "$cache/apt/archives/partial" || return
	apt-get -qq -o "Dir::State::Lists=$cache/apt/lists" -o "Dir::Cache=$cache/apt" -o "APT::Sandbox::User=$(id -un)" "$@"
}

# unpack DIRECTORY PACKAGE... unpacks Debian's packages.
unpack() {
	have dpkg || return 1
	local into=$1 downloads=$cache/apt/downloads deb
	shift
	say "fetching $*"
	rm -rf "$downloads" && mkdir -p "$downloads" || return
	(cd "$downloads" && { own_apt download "$@" 2>/dev/null || { own_apt update; own_apt download "$@"; }; }) >&2 || return
	for deb in "$downloads"/*.deb; do
		dpkg -x "$deb" "$into" || return
	done
}

# debian PACKAGE... unpacks packages into the cache.
debian() { unpack "$cache/debian" "$@"; }

# debian_public PACKAGE... unpacks packages where every user can run them, with the
# libraries that this machine lacks. LLVM and Perl are large, and no test needs them.
debian_public() (
	umask 022
	mkdir -p "$public/bin" && own_apt update >&2 || return
	lacking=$(own_apt --simulate --no-install-recommends install "$@" |
		awk '$1 == "Inst" && $2 ~ /^lib/ && $2 !~ /llvm|z3|perl|faketime/ && $3 !~ /^\[/ { print $2 }') || return
	# shellcheck disable=SC2086 # one word for each package
	unpack "$public" "$@" $lacking
)

# launchers PROGRAM... writes a script for each, in $public/bin, that finds it those libraries.
launchers() {
	local program launcher libraries
	libraries=$(printf '%s:' "$public"/{,usr/}lib/*-linux-*)
	for program; do
		launcher=$public/bin/${program##*/}
		printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "${libraries%:}" "$program" >"$launcher" && chmod 755 "$launcher" || return
	done
}

# conda_forge DIRECTORY SPEC installs a package there.
conda_forge() {
	local tool
	for tool in micromamba mamba conda; do
		have "$tool" || continue
		say "fetching $2"
		rm -rf "${1:?}"
		"$tool" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "$2" >&2
		return
	done
	return 1
}

# program PATTERN ARGUMENT CANDIDATE... prints the first candidate whose answer to the argument matches.
program() {
	local pattern=$1 argument=$2 candidate
	shift 2
	for candidate; do
		if have "$candidate" && [[ $("$candidate" "$argument" 2>&1) =~ $pattern ]]; then
			command -v "$candidate"
			return
		fi
	done
	return 1
}

# jars NAME... prints a class path from the first directory that has them all.
jars() {
	local dir name path
	for dir in /usr/share/java "$unpacked/share/java"; do
		path=
		for name; do
			[[ -f $dir/$name.jar ]] || continue 2
			path+=:$dir/$name.jar
		done
		echo "${path#:}"
		return
	done
	return 1
}

zookeeper_jars=(zookeeper zookeeper-jute commons-io metrics-core snappy-java slf4j-{api,simple}
	netty-{buffer,codec,common,handler,resolver,transport,transport-native-epoll,transport-native-unix-common})
zookeeper_packages=(lib{zookeeper,commons-io,dropwizard-metrics,snappy,slf4j,netty}-java)

# The Curator peer is compiled from source, so a bare runtime will not do.
find_java() { program 'jdk.compiler@(1[7-9]|[2-9][0-9])' --list-modules "${JAVA_HOME:-/usr}/bin/java" java "$cache/jdk/bin/java"; }
fetch_java() { conda_forge "$cache/jdk" openjdk=17; }

find_zookeeper() { jars "${zookeeper_jars[@]}"; }
fetch_zookeeper() { debian "${zookeeper_packages[@]}"; }

find_curator() { jars curator-{client,framework,recipes,x-discovery} guava jackson-{annotations,core,databind} "${zookeeper_jars[@]}"; }
fetch_curator() { debian libcurator-{client,framework,recipes,discovery}-java libguava-java libjackson2-{annotations,core,databind}-java "${zookeeper_packages[@]}"; }

# kazoo is pure Python, so any Python 3 can import Debian's files. A version manager's
# shim may not run outside its shell, so the system's comes first.
find_python() { program 'Python 3' --version /usr/bin/python3 python3 "$cache/python/bin/python3"; }
fetch_python() { conda_forge "$cache/python" python=3.11; }

find_kazoo() {
	local dir
	for dir in {/usr,"$unpacked"}/lib/python3/dist-packages; do
		"${COORD_PYTHON:-python3}" -B -c 'import sys; sys.path.insert(0, sys.argv[1]); import kazoo.client' "$dir" 2>/dev/null && echo "$dir" && return
	done
	return 1
}
fetch_kazoo() { debian python3-{kazoo,six}; }

etcd_version=$(awk '$1 == "go.etcd.io/etcd/server/v3" && $2 { print substr($2, 2) }' "$root/tools/go.mod")
find_etcd() { program "Version: ${etcd_version%.*}\." --version etcd "$cache/etcd-$etcd_version"; }
fetch_etcd() {
	say "building etcd $etcd_version, which takes a few minutes once"
	go -C "$root/tools" build -o "$cache/etcd-$etcd_version" go.etcd.io/etcd/server/v3 >&2
}

find_etcd34() { program 'Version: 3\.4\.' --version etcd "$unpacked/bin/etcd"; }
fetch_etcd34() { debian etcd-server; }

find_etcdctl() { program 'API version: 3' version etcdctl "$unpacked/bin/etcdctl"; }
fetch_etcdctl() { debian etcd-client; }

find_consul() { program 'Consul v' version consul "$cache/consul/bin/consul"; }
fetch_consul() { conda_forge "$cache/consul" consul=1.7.3; }

# The tests also run its tools, such as initdb, pg_dump and pg_upgrade, from the same directory.
find_postgres() { program 'PostgreSQL\) (1[4-9]|[2-9][0-9])' --version /usr/lib/postgresql/*/bin/postgres postgres "$public/bin/postgres"; }
fetch_postgres() {
	local version
	own_apt update >&2 || return
	version=$(apt-cache -o "Dir::State::Lists=$cache/apt/lists" -o "Dir::Cache=$cache/apt" depends postgresql | sed -n 's/.*Depends: postgresql-\([0-9]*\)$/\1/p')
	debian_public postgresql{,-client}-"$version" && launchers "$public/usr/lib/postgresql/$version"/bin/*
}

find_postgres18() { program 'PostgreSQL\) 18' --version /usr/lib/postgresql/18/bin/postgres "$public/postgres18/bin/postgres"; }
fetch_postgres18() (umask 022 && conda_forge "$public/postgres18" postgresql=18)

find_pgbouncer() { program 'PgBouncer 1' --version pgbouncer /usr/sbin/pgbouncer "$public/bin/pgbouncer"; }
fetch_pgbouncer() { debian_public pgbouncer && launchers "$public/usr/sbin/pgbouncer"; }

find_faketime() {
	local library
	for library in {,"$public"}/usr/lib/{*/,}faketime/libfaketime.so.1; do
		[[ -f $library ]] && echo "$library" && return
	done
	return 1
}
fetch_faketime() { debian_public libfaketime; }

find_apiserver() { program 'Kubernetes v1' --version kube-apiserver "$cache/kubernetes/bin/kube-apiserver"; }
fetch_apiserver() { conda_forge "$cache/kubernetes" kubernetes-server=1.34.3; }

find_scheduler() { program 'Kubernetes v1' --version kube-scheduler "$cache/kubernetes/bin/kube-scheduler"; }
fetch_scheduler() { fetch_apiserver; }

variables=(COORD_REQUIRE_SERVERS)
missing=()

# need VARIABLE NAME ADVICE sets the variable from find_NAME, after fetch_NAME if need be.
need() {
	local location=${!1:-}
	if [[ $location ]] || location=$("find_$2" || { "fetch_$2" && "find_$2"; }); then
		export "$1=$location"
		variables+=("$1")
	else
		missing+=("install $3, or set $1")
	fi
}

mkdir -p "$cache"
need COORD_JAVA java "a JDK, 17 or later (Debian: default-jdk-headless)"
need COORD_ZOOKEEPER_CLASSPATH zookeeper "ZooKeeper's jars (Debian: libzookeeper-java)"
need COORD_CURATOR_CLASSPATH curator "Curator's jars (Debian: libcurator-recipes-java and libcurator-discovery-java)"
need COORD_PYTHON python "Python 3 (Debian: python3)"
need COORD_KAZOO_PATH kazoo "kazoo (Debian: python3-kazoo)"
need COORD_ETCD etcd "etcd ${etcd_version%.*}"
need COORD_ETCD34 etcd34 "etcd 3.4 (Debian 12: etcd-server)"
need COORD_ETCDCTL etcdctl "etcdctl (Debian: etcd-client)"
need COORD_CONSUL consul "Consul, or micromamba to fetch it with"
if [[ ${COORD_POSTGRES_18:-} ]]; then
	unset COORD_POSTGRES
	need COORD_POSTGRES postgres18 "PostgreSQL 18, or micromamba to fetch it with"
else
	need COORD_POSTGRES postgres "PostgreSQL, 14 or later (Debian: postgresql)"
fi
need COORD_PGBOUNCER pgbouncer "PgBouncer (Debian: pgbouncer)"
need COORD_FAKETIME faketime "libfaketime (Debian: libfaketime)"
need COORD_KUBE_APISERVER apiserver "kube-apiserver, or micromamba to fetch it with"
need COORD_KUBE_SCHEDULER scheduler "kube-scheduler, or micromamba to fetch it with"

if ((${#missing[@]})); then
	say "some of what the tests need could not be found or fetched:"
	printf '  %s\n' "${missing[@]}" >&2
	exit 1
fi

export COORD_REQUIRE_SERVERS=1
if (($#)); then
	exec "$@"
fi
for variable in "${variables[@]}"; do
	printf 'export %s=%q\n' "$variable" "${!variable}"
done
