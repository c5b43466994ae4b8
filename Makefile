# `make help` lists the commands. They are defined in make/, and their paths are from the repository's root.

# The tiers share two cores, ports and a lock on the build folder, so they run one at a time.
.NOTPARALLEL:

.PHONY: help
help:
	@awk -F ':.*## ' '/^##@ / { printf "\n%s\n", substr($$0, 5) } NF == 2 && /^[a-z]/ { printf "  %-18s %s\n", $$1, $$2 }' \
		$(MAKEFILE_LIST)

include make/tools.mk
include make/tiers.mk
include make/images.mk
include make/drivers.mk
include make/soaks.mk
include make/benchmarks.mk
