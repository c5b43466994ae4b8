.PHONY: test-faults test-upgrade soak-processes fuzz scenarios-programs test-scenarios scenarios-apache
.PHONY: test head-start quick lint lint-go unit soak planted-bugs demo test-demo bench bench-scaling bench-backlog bench-replicas bench-space bench-failover

# The tiers share two cores, ports and a lock on the build folder, so they run one at a time.
.NOTPARALLEL:

test: head-start lint lint-go lint-kubernetes unit test-faults test-clients test-scenarios test-migration test-cluster test-demo

# The images' programs take minutes to build, and the tiers before the cluster's often only wait.
# `make images` waits for this build, and reports any error by repeating it.
head-start:
	@! tests/lab-cluster check >/dev/null 2>&1 || nice -n 19 $(MAKE) programs >/dev/null 2>&1 &

quick: lint unit

lint:
	cargo fmt --all --check
	tests/planted-bugs check
	cargo clippy --workspace --all-targets --features tminus-fuzz/libfuzzer-sys --locked -- -D warnings

# Without cgo there is less of the standard library to compile, and no need for a C compiler.
GO = cd tests/go && CGO_ENABLED=0 go
# These shorten the first run, which compiles every dependency.
GO_QUICKLY = -gcflags='all=-N -l -dwarf=false'
provide_go = $(call provide,go,golang-go)

lint-go:
	@$(provide_go) || $(call skip,lint-go,Go is not installed); \
	$(GO) vet $(GO_QUICKLY) ./... && ! gofmt -d . ../network-policy | grep .

unit:
	cargo test --workspace --locked

# Java 4.9 would log to standard output if it found Logback, which only the admin tools need.
CLASSPATH_4 = tests/java/target/classpath-4.9
$(CLASSPATH_4): tests/java/pom.xml
	mvn -B -q -f $< dependency:build-classpath -Drocketmq.version=4.9.8 \
		-DexcludeGroupIds=ch.qos.logback -Dmdep.outputFile=$(abspath $@) -Dmdep.regenerateFile

scenarios-programs:
	@$(provide_java) && $(provide_go) || { echo "$@ needs a JDK, Maven and Go" >&2; exit 1; }
	@$(MAKE) --no-print-directory java-driver $(CLASSPATH_4) lint-go
	mvn -B -q -f tests/spring/pom.xml compile
	$(GO) build $(GO_QUICKLY) -o target/ ./scenarios

# Each run has its own network, and mostly waits, so the two go at once.
test-scenarios:
	@PATH=$$PATH:/usr/sbin; $(call provide,ip,iproute2) && $(call provide,curl,curl) && tests/scenarios/run check \
		|| $(call skip,test-scenarios,it needs curl and ip and the right to make Linux namespaces); \
	$(provide_java) && $(provide_go) || $(call skip,test-scenarios,it needs a JDK and Maven and Go); \
	$(MAKE) --no-print-directory scenarios-programs && cargo build --locked --workspace --all-targets || exit; \
	export TMINUS="$(abspath $(CARGO_OUT))/debug/tminus"; \
	tests/scenarios/run single $(PROGRAMS) & tests/scenarios/run follower $(PROGRAMS); \
	follower=$$?; wait $$! && exit $$follower

scenarios-apache: scenarios-programs target/apache
	tests/scenarios/run apache $(PROGRAMS)

target/apache: tests/apache/pom.xml
	mvn -B -q -f tests/apache/pom.xml dependency:copy-dependencies -DoutputDirectory=$(abspath $@).new
	rm -rf $@ && mv $@.new $@ && touch $@

SEEDS ?= 50
soak:
	TMINUS_SEEDS=$(SEEDS) cargo test --release --locked -p tminus-engine --test simulation $(TEST)

# $(call faults,PROFILE) runs tests/faults against the broker of that profile.
faults = TMINUS="$(abspath $(CARGO_OUT))/$(1)/tminus" tests/faults/run \
	cargo test --frozen --workspace --test faults -- --ignored --nocapture --test-threads 1

test-faults:
	@PATH=$$PATH:/usr/sbin; $(call provide,ip,iproute2) && $(call provide,mkfs.ext4,e2fsprogs) \
		&& $(call provide,faketime,faketime) && tests/faults/run losetup -f >/dev/null \
		|| $(call skip,test-faults,it needs Linux and root and loop devices); \
	cargo build --locked --workspace --all-targets && $(call faults,debug) --skip scale:: --skip upgrade:: $(TEST)

KILLS ?= 200
soak-processes:
	cargo build --release --locked --bin tminus && cargo build --locked --workspace --all-targets
	TMINUS_KILLS=$(KILLS) $(call faults,release) --skip upgrade:: $(TEST)

# The last commit that wrote format level 1.
RELEASED = f5b5ad8
target/released/tminus:
	rm -rf target/released && mkdir -p target/released && git archive $(RELEASED) | tar -x -m -C target/released
	cd target/released && cargo build --locked --bin tminus --target-dir build && mv build/debug/tminus . && rm -rf build

test-upgrade: target/released/tminus
	cargo build --locked --workspace --all-targets
	TMINUS_RELEASED=$(abspath $<) $(call faults,debug) upgrade::

SECONDS_EACH ?= 180
fuzz:
	tests/fuzz/run $(SECONDS_EACH) $(TARGETS)

planted-bugs:
	tests/planted-bugs

demo:
	@tests/demo/run

# The story checks its own books, on both of its stages at once. Built alone, it would compile its dependencies again.
test-demo:
	cargo build --locked --workspace --all-targets
	export DEMO="$(abspath $(CARGO_OUT))/debug/tminus-demo"; \
	"$$DEMO" embedded >$(CARGO_OUT)/demo.log 2>&1 & tests/demo/run; \
	cluster=$$?; wait $$!; embedded=$$?; cat $(CARGO_OUT)/demo.log; exit $$((cluster | embedded))

QUICK_CASES = start plain large level timer single read release-level release-timer late-level late-timer async replicas grpc
# CASES="plain read" measures only those, on both brokers. The other figures stay as saved.
bench:
ifdef QUICK
	tests/bench/run alone --seconds 2 --repeats 1 --overdue 100000 $(or $(CASES),$(QUICK_CASES))
else
	@$(provide_java) || { echo "$@ needs a JDK and Maven" >&2; exit 1; }
	@[ -n "$$APACHE_JARS" ] || $(MAKE) --no-print-directory target/apache
	tests/bench/run compare $(CASES)
endif

bench-scaling:
	tests/bench/run scaling

bench-backlog:
	tests/bench/run backlog $(SIZES)

bench-replicas:
	tests/bench/run replicas

bench-space:
	tests/bench/run space $(FLAGS)

ROUNDS ?= kill handover kill handover kill handover node node
bench-failover:
	@tests/lab-cluster install
	@$(provide_java) && $(provide_go) || { echo "$@ needs a JDK, Maven and Go" >&2; exit 1; }
	@$(MAKE) --no-print-directory java-driver $(CLASSPATH_4) images
	$(GO) build -o ../failover/target/go-probe ./probe
	cargo build --locked -p tminus-failover
	tests/lab-cluster run $(CARGO_OUT)/debug/tminus-failover $(ROUNDS)

include tests/kubernetes.mk
include tests/migration.mk
include tests/sdks.mk
