# What users run: the demo, the images and the CRDs.

.PHONY: demo images crds programs programs-release programs-debug

VERSION := $(shell sed -n 's/^appVersion: //p' charts/tminus/Chart.yaml)
HOST_TRIPLE = $(shell rustc -vV | sed -n 's/^host: //p')
PROGRAMS_DIR := target/images/programs
IMAGE_PROFILE ?= release

##@ Building

demo: ## Play an order story on a private local cluster
	@tests/demo/run

# buildah gets a store of its own, so that the user's images stay as they are.
images: ## Build the two images, as archives in target/images
	@[ "$$(uname -s)" = Linux ] && $(call provide,buildah,buildah) || { \
		echo "make images needs Linux and buildah; the Containerfile shows how to use Docker" >&2; exit 1; }
	@$(MAKE) programs
	@set -e; store=$$(mktemp -d); trap 'rm -rf "$$store"' EXIT; \
	buildah="buildah --storage-driver vfs --root $$store/root --runroot $$store/run"; \
	for name in tminus tminus-operator; do \
		image=localhost/$$name:$(VERSION); rm -f target/images/$$name.tar; \
		$$buildah build -q --isolation chroot --pull-never --build-arg PROGRAMS=prebuilt \
			--target $$name -t $$image -f Containerfile $(PROGRAMS_DIR) >/dev/null; \
		$$buildah push -q $$image docker-archive:target/images/$$name.tar:$$image; \
		echo "target/images/$$name.tar holds $$image"; \
	done

crds: ## Rewrite the CRDs and docs/reference.md from operator/src/api
	cargo run -q -p tminus-operator -- crds --out crds
	cp crds/*.yaml charts/tminus/crds/
	cargo run -q -p tminus-operator -- crds --markdown >docs/reference.md

programs:
	rm -rf $(PROGRAMS_DIR)/libraries && mkdir -p $(PROGRAMS_DIR)/data $(PROGRAMS_DIR)/libraries
	@$(MAKE) programs-$(IMAGE_PROFILE)

# The programs are static, so that the images need nothing else. Naming the target keeps that flag off build scripts.
programs-release:
	RUSTFLAGS="$(RUSTFLAGS) -C target-feature=+crt-static" \
		cargo build --release --locked --target $(HOST_TRIPLE) --bin tminus --bin tminus-operator
	install -m 755 $(addprefix $(CARGO_OUT)/$(HOST_TRIPLE)/release/,tminus tminus-operator) $(PROGRAMS_DIR)

# CI's images hold the programs that the other tiers have built, with the shared libraries that those load.
programs-debug:
	$(BUILD_ALL)
	install -s -m 755 $(addprefix $(CARGO_OUT)/debug/,tminus tminus-operator) $(PROGRAMS_DIR)
	ldd $(PROGRAMS_DIR)/tminus* | grep -o '[[:space:]]/[^ ]*' | sort -u | xargs cp --parents -t $(PROGRAMS_DIR)/libraries
