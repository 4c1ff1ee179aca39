VERSION := $(shell sed -n 's/^appVersion: //p' deploy/helm/jobset-barrier/Chart.yaml)
IMAGE ?= jobset-barrier:$(VERSION)
ARCHIVE ?= dist/jobset-barrier.tar

.PHONY: help demo cluster-demo test lint image generate soak bench

help: ## List the targets
	@sed -n 's/^\([a-z-]*\): ## /\1\t/p' Makefile | expand -t 14

demo: ## Eight agents and a standalone coordinator. Needs only Rust
	@cargo build --locked --package barrier-server --package barrier-agent --bins --examples
	@"$${CARGO_TARGET_DIR:-target}/debug/examples/demo"

cluster-demo: ## A JobSet with a late slice, in each mode, on real kubelets. Needs root on Linux
	@tests/run cluster-demo

test: ## Install what the checks need, and run them all
	@tests/run all

lint: ## Only the formatters and linters
	@tests/run lint

image: ## Write the image to $(ARCHIVE), with no Docker daemon
	rm -rf dist/root
	deploy/image/compile dist/root
	deploy/image/pack dist/root $(IMAGE) $(ARCHIVE)

generate: ## Rewrite the CRDs, the plug-in's snapshots and the rendered manifests
	GENERATE=1 cargo test --workspace --lib --bins -- the_charts_crds its_snapshots
	deploy/render deploy/manifests

soak: ## A million seeds of the fault simulation
	SEEDS=1000000 cargo test --locked --release --package barrier-core -- --nocapture every_promise

bench: ## Measure against the peers, into target/bench.json. PARTS picks some. Needs root on Linux
	@tests/run bench $(PARTS)
