# The benchmarks. docs/performance.md gives each one's method.

.PHONY: bench bench-orders bench-peers bench-stalls bench-growth bench-import
.PHONY: bench-scaling bench-backlog bench-replicas bench-space bench-failover bench-operator
.PHONY: bench-firing

QUICK_CASES = start plain large level timer single read release-level release-timer late-level late-timer async replicas grpc
NATS_VERSION = v2.15.3
ROUNDS ?= kill handover kill handover kill handover node node

##@ Benchmarks

# CASES="plain read" measures only those cases, on both brokers. The other figures stay as saved.
bench: ## The order workload, and Tminus beside its peers; with QUICK=1, Tminus alone
ifdef QUICK
	tests/bench/run alone --seconds 2 --repeats 1 --overdue 100000 $(or $(CASES),$(QUICK_CASES))
else
	@$(provide_java) || { echo "$@ needs a JDK and Maven" >&2; exit 1; }
	@$(MAKE) $(APACHE_JARS) $(if $(CASES),,bench-orders bench-peers)
	tests/bench/run compare $(CASES)
endif

bench-orders: ## Order timeouts, nearly all of which are cancelled
	tests/bench/run orders $(FLAGS)

bench-peers: target/nats-server ## Tminus beside a bare append-and-sync server, and NATS
	tests/bench/run peers

target/nats-server:
	@$(provide_go) || { echo "$@ needs Go" >&2; exit 1; }
	GOBIN=$(abspath target) CGO_ENABLED=0 go install github.com/nats-io/nats-server/v2@$(NATS_VERSION)

bench-stalls: ## How late timers are beside large or many changes
	tests/bench/run stalls

bench-growth: ## Costs that must not grow with the broker's age or size
	tests/bench/run growth

bench-import: ## An import, an export and send --lines, beside timer sends
	tests/bench/run import $(COUNT)

bench-scaling: ## Many topics, queues and connections
	tests/bench/run scaling

bench-firing: ## The memory of schedules, and a fire rate on three shards
	tests/bench/run firing

bench-backlog: ## Millions of pending messages
	tests/bench/run backlog $(SIZES)

bench-replicas: ## One replica beside three
	tests/bench/run replicas

bench-space: ## The cost of freeing disk space around live data
	tests/bench/run space $(FLAGS)

bench-failover: ## The gaps that stock clients see when a shard loses its leader
	@$(LAB) install
	@$(provide_java) && $(provide_go) || { echo "$@ needs a JDK, Maven and Go" >&2; exit 1; }
	@$(MAKE) java-driver $(CLASSPATH_4) images
	$(GO) build -o $(CURDIR)/tests/bench/failover/target/go-probe ./probe
	cargo build --locked -p tminus-failover
	$(LAB) run $(CARGO_OUT)/debug/tminus-failover $(ROUNDS)

bench-operator: ## The operator with 200 Brokers
	@$(MAKE) test-cluster TEST=benchmark
