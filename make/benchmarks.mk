# The benchmarks. docs/performance.md gives each one's method.

.PHONY: bench bench-scaling bench-backlog bench-replicas bench-space bench-failover bench-operator

QUICK_CASES = start plain large level timer single read release-level release-timer late-level late-timer async replicas grpc
ROUNDS ?= kill handover kill handover kill handover node node

##@ Benchmarks

# CASES="plain read" measures only those cases, on both brokers. The other figures stay as saved.
bench: ## Tminus beside the Apache broker; with QUICK=1, Tminus alone
ifdef QUICK
	tests/bench/run alone --seconds 2 --repeats 1 --overdue 100000 $(or $(CASES),$(QUICK_CASES))
else
	@$(provide_java) || { echo "$@ needs a JDK and Maven" >&2; exit 1; }
	@$(MAKE) $(APACHE_JARS)
	tests/bench/run compare $(CASES)
endif

bench-scaling: ## Many topics, queues and connections
	tests/bench/run scaling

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
