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

kafka_recipe() { copy_jars "$suite/peers" "$1"; }

emulators_recipe() { npm_install "$suite/peers" "$1"; }

node_recipe() { npm_install "$suite/node" "$1"; }

venv_recipe() { pip_install "$suite" "$1"; }

aws_cli_recipe() { pip_install "$suite/aws-cli" "$1"; }

java_recipe() {
  # Some of Kafka's jars name optional neighbours in their manifests, which -Xlint:path reports.
  javac -Xlint:all,-path -Werror -proc:none -cp "$cache/kafka/*" -d "$1" "$suite"/java/*.java
}

aws_jars_recipe() { copy_jars "$suite/aws-java/$(basename "$1" -jars)" "$1"; }

aws_java_recipe() {
  javac -Xlint:all,-path -Werror -proc:none -cp "$1-jars/*" -d "$1" \
    "$suite/aws-java/$(basename "$1")"/*.java
}

go_recipe() {
  go build -C "$suite/go" -buildvcs=false -o "$1/client" .
  go build -C "$suite/go" -buildvcs=false -o "$1/kinesis" ./kinesis
}

provide_kafka() { provide kafka kafka_recipe "$suite/peers/pom.xml"; }
provide_emulators() { provide emulators emulators_recipe "$suite/peers/package-lock.json"; }
provide_node() { provide node node_recipe "$suite/node/package-lock.json"; }
provide_venv() { provide venv venv_recipe "$suite/requirements.txt"; }
provide_aws_cli() { provide aws-cli aws_cli_recipe "$suite/aws-cli/requirements.txt"; }
provide_go() { provide go go_recipe "$suite"/go/go.* "$suite"/go/*.go "$suite"/go/kinesis/*; }

provide_java() {
  provide_kafka
  provide java java_recipe "$suite/peers/pom.xml" "$suite"/java/*.java
}

# provide_aws_java sdk|kcl|kpl: each has its own classpath, since they need different SDK versions.
provide_aws_java() {
  provide "$1-jars" aws_jars_recipe "$suite/aws-java/$1/pom.xml"
  provide "$1" aws_java_recipe "$suite/aws-java/$1"/*
}
