# shellcheck shell=bash
# Sourced by the scripts beside it. Everything they download or build goes to the cache.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
suite=$root/tests/clients
cache=${SHARDGATE_TEST_CACHE:-$HOME/.cache/shardgate-tests}
mkdir -p "$cache"
cache=$(cd "$cache" && pwd)
export SHARDGATE_TEST_CACHE=$cache

# provide NAME RECIPE INPUT...: calls `RECIPE $cache/NAME` on an empty folder, unless that was
# already done for these inputs. The lock lets several peers start together on a cold cache.
provide() (
  local target=$cache/$1 recipe=$2 digest
  shift 2
  digest=$(cat "$@" | sha256sum)
  exec 9>"$target.lock"
  flock 9
  if [[ -f $target/.inputs && $(<"$target/.inputs") == "$digest" ]]; then
    return
  fi
  echo "setting up $target" >&2
  rm -rf "${target:?}"
  mkdir "$target"
  "$recipe" "$target" >&2
  echo "$digest" >"$target/.inputs"
)

npm_install() {
  cp "$1/package.json" "$1/package-lock.json" "$2"
  npm ci --prefix "$2" --ignore-scripts --no-audit --no-fund --loglevel=error
}

copy_jars() {
  mvn --batch-mode --quiet --file "$1/pom.xml" \
    org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
    -DincludeScope=runtime -DoutputDirectory="$2"
}

pip_install() {
  python3 -m venv "$2"
  "$2/bin/pip" install --quiet --disable-pip-version-check -r "$1/requirements.txt"
}

# apt_get ARG...: for a machine with Debian's packages, as root or through sudo.
apt_get() {
  local apt=(apt-get -qq)
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  "${apt[@]}" "$@"
}

# require_package PROGRAM [PACKAGE]: installs Debian's package unless the program is on the path.
require_package() {
  if command -v "$1" >/dev/null; then
    return
  fi
  if ! command -v apt-get >/dev/null; then
    echo "$1 is missing: install it with your package manager" >&2
    exit 1
  fi
  apt_get update
  apt_get install --yes --no-install-recommends "${2:-$1}"
}

prometheus_recipe() {
  if command -v prometheus >/dev/null && command -v promtool >/dev/null; then
    ln -s "$(command -v prometheus)" "$(command -v promtool)" "$1"
    return
  fi
  # Unpacked, since installing the package would start a service on every interface.
  apt_get update
  (cd "$1" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download prometheus)
  dpkg-deb --extract "$1"/prometheus_*.deb "$1/package"
  mv "$1"/package/usr/bin/{prometheus,promtool} "$1"
  rm -r "$1/package" "$1"/prometheus_*.deb
}

compose_recipe() {
  if docker compose version >/dev/null 2>&1; then
    printf '#!/bin/sh\nexec docker compose "$@"\n' >"$1/compose"
    chmod +x "$1/compose"
  else
    conda_install "$1" docker-compose=5.5.1
    ln -s "$1/env/bin/docker-compose" "$1/compose"
  fi
}

actionlint_recipe() {
  if command -v actionlint >/dev/null; then
    ln -s "$(command -v actionlint)" "$1"
  else
    conda_install "$1" actionlint=1.7.12
    ln -s "$1/env/bin/actionlint" "$1"
  fi
}

conda_install() {
  if ! command -v micromamba >/dev/null; then
    echo "${2%=*} is missing: install it, or micromamba to have it fetched" >&2
    exit 1
  fi
  micromamba create --quiet --yes --prefix "$1/env" --channel conda-forge "$2"
}

kafka_recipe() { copy_jars "$suite/peers" "$1"; }

emulators_recipe() { npm_install "$suite/peers" "$1"; }

node_recipe() { npm_install "$suite/node" "$1"; }

venv_recipe() { pip_install "$suite" "$1"; }

aws_cli_recipe() { pip_install "$suite/aws-cli" "$1"; }

moto_recipe() { pip_install "$suite/moto" "$1"; }

java_recipe() {
  # Some of Kafka's jars name optional neighbours in their manifests, which -Xlint:path reports.
  javac -Xlint:all,-path -Werror -proc:none -cp "$cache/kafka/*" -d "$1" "$suite"/java/*.java
  mkdir -p "$1/META-INF/services"
  echo "Connectors\$Counter" >"$1/META-INF/services/org.apache.kafka.connect.source.SourceConnector"
  echo "Connectors\$Appender" >"$1/META-INF/services/org.apache.kafka.connect.sink.SinkConnector"
}

jars_recipe() { copy_jars "$suite/jvm/$(basename "$1" -jars)" "$1"; }

jvm_recipe() {
  javac -Xlint:all,-path -Werror -proc:none -cp "$1-jars/*" -d "$1" \
    "$suite/jvm/$(basename "$1")"/*.java
}

go_recipe() {
  go build -C "$suite/go" -buildvcs=false -o "$1/client" .
  go build -C "$suite/go" -buildvcs=false -o "$1/kinesis" ./kinesis
}

# The client's own tests are compiled from the module cache, and never copied.
franz_go_recipe() {
  local package=github.com/twmb/franz-go/pkg/kgo
  go test -C "$suite/go" -vet=off -c -o "$1/kgo.test" "$package"
  go list -C "$suite/go" -f '{{.Dir}}' "$package" >"$1/source"
}

provide_franz_go() { provide franz-go franz_go_recipe "$suite"/go/go.* <(declare -f franz_go_recipe); }
provide_moto() { provide moto moto_recipe "$suite/moto/requirements.txt"; }
provide_kafka() { provide kafka kafka_recipe "$suite/peers/pom.xml"; }
provide_emulators() { provide emulators emulators_recipe "$suite/peers/package-lock.json"; }
provide_node() { provide node node_recipe "$suite/node/package-lock.json"; }
provide_venv() { provide venv venv_recipe "$suite/requirements.txt"; }
provide_aws_cli() { provide aws-cli aws_cli_recipe "$suite/aws-cli/requirements.txt"; }
provide_go() { provide go go_recipe "$suite"/go/go.* "$suite"/go/*.go "$suite"/go/kinesis/*; }
provide_prometheus() { provide prometheus prometheus_recipe <(declare -f prometheus_recipe); }
provide_compose() { provide compose compose_recipe <(declare -f compose_recipe); }
provide_actionlint() { provide actionlint actionlint_recipe <(declare -f actionlint_recipe); }

provide_java() {
  provide_kafka
  provide java java_recipe "$suite/peers/pom.xml" "$suite"/java/*.java
}

# provide_jvm sdk|kcl|kpl|streams|flink: each has its own classpath, since their libraries conflict.
provide_jvm() {
  provide "$1-jars" jars_recipe "$suite/jvm/$1/pom.xml"
  provide "$1" jvm_recipe "$suite/jvm/$1"/*
}
