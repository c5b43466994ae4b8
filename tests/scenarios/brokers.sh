# shellcheck shell=bash
# Starts brokers on fixed ports of a private loopback. They end with the script that sourced this.

TMINUS=${TMINUS:-target/debug/tminus}
APACHE_JARS=${APACHE_JARS:-target/apache}
# Short, so that retries come quickly. Level 18 is for messages that must stay pending.
LEVELS="1s 2s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1h"
NAME_SERVER=127.0.0.1:9876

# Runs the given command line again in new namespaces. When it ends, so does all that it started.
isolate() {
  if [[ -z ${SCRATCH:-} || $$ != 1 ]]; then
    local unshare=(unshare --net --pid --fork --kill-child --mount-proc) code=0
    ((EUID == 0)) || unshare+=(--map-root-user)
    SCRATCH=$(mktemp -d)
    SCRATCH=$SCRATCH "${unshare[@]}" "$@" || code=$?
    if ((code)); then echo "the logs are in $SCRATCH" >&2; else rm -rf "$SCRATCH"; fi
    exit $code
  fi
  PATH=$PATH:/usr/sbin ip link set lo up
}

await() {
  local what=$1 deadline=$((SECONDS + 120))
  shift
  until "$@" 2>/dev/null; do
    ((SECONDS < deadline)) || { echo "gave up waiting for $what" >&2 && return 1; }
    sleep 0.1
  done
}

status_has() { curl -s --noproxy '*' "127.0.0.1:$1/status" | grep -q "$2"; }

# NUMBER keeps the ports and folders of several apart. YAML is added to the configuration.
start_tminus() {
  local number=$1 yaml=${2:-}
  cat >"$SCRATCH/tminus-$number.yaml" <<YAML
dataDir: $SCRATCH/tminus-$number
namesrvPort: $((9876 + number * 100))
brokerPort: $((10911 + number * 100))
grpcPort: $((8081 + number * 100))
httpPort: $((8080 + number * 100))
delayLevels: $LEVELS
$yaml
YAML
  "$TMINUS" serve --config "$SCRATCH/tminus-$number.yaml" 2>"$SCRATCH/tminus-$number.log" &
}

start_single() {
  start_tminus 0 "brokerName: broker-a"
  await "the broker" status_has 8080 '"ready":true'
}

# Points NAME_SERVER at a follower, whose routes then name only itself.
start_three() {
  local number peers="[127.0.0.1:7000, 127.0.0.1:7001, 127.0.0.1:7002]"
  echo "only for these tests" >"$SCRATCH/secret"
  for number in 0 1 2; do
    start_tminus $number "brokerName: broker-a
replication: {address: '127.0.0.1:700$number', peers: $peers, secretFile: $SCRATCH/secret}"
  done
  for number in 0 1 2; do
    await "replica $number" status_has $((8080 + number * 100)) '"ready":true'
    # shellcheck disable=SC2034 # for the script that sourced this
    ! status_has $((8080 + number * 100)) '"leader":false' || NAME_SERVER=127.0.0.1:$((9876 + number * 100))
  done
}

start_apache() {
  local class=$1 package opens=()
  shift
  for package in java.nio sun.nio.ch jdk.internal.ref jdk.internal.misc; do
    opens+=("--add-opens=java.base/$package=ALL-UNNAMED")
  done
  java -Xmx1g -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData "${opens[@]}" -cp "$APACHE_JARS/*" \
    -Drocketmq.home.dir="$SCRATCH/apache" -Duser.home="$SCRATCH/apache" \
    "org.apache.rocketmq.$class" "$@" >"$SCRATCH/$class.log" 2>&1 &
  await "$class" grep -q "boot success" "$SCRATCH/$class.log"
}

start_apache_name_server() { start_apache namesrv.NamesrvStartup; }

# Turns on what Tminus always has. Two lines keep it from shedding load on a busy machine. MORE_CONF adds more.
start_apache_broker() {
  cat >"$SCRATCH/broker.conf" <<CONF
brokerName=broker-a
brokerIP1=127.0.0.1
namesrvAddr=127.0.0.1:9876
messageDelayLevel=$LEVELS
mappedFileSizeCommitLog=67108864
enableMixedMessageType=true
enablePropertyFilter=true
recallMessageEnable=true
traceTopicEnable=true
brokerFastFailureEnable=false
osPageCacheBusyTimeOutMills=60000
${MORE_CONF:-}
CONF
  start_apache broker.BrokerStartup -c "$SCRATCH/broker.conf"
  # It can report success before the name server knows it.
  await "the Apache broker's route" has_route TBW102
}

# One request for a route, as a frame: its size, its header's size, and the header.
has_route() (
  local header='{"code":105,"extFields":{"topic":"'$1'"},"flag":0,"language":"JAVA","opaque":1,"version":513}'
  exec 3<>"/dev/tcp/${NAME_SERVER/://}"
  printf '\0\0\0%b\0\0\0%b%s' "\\x$(printf %x $((${#header} + 4)))" "\\x$(printf %x ${#header})" "$header" >&3
  timeout 2 dd bs=4096 count=1 status=none <&3 | grep -aq '"code":0'
)
