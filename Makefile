VERSION := $(shell sed -n 's/^appVersion: //p' deploy/helm/jobset-barrier/Chart.yaml)
IMAGE ?= jobset-barrier:$(VERSION)
ARCHIVE ?= dist/jobset-barrier.tar

.PHONY: help demo cluster-demo check test test-ecosystem lint image dist generate soak bench

help: ## List the targets
	@sed -n 's/^\([a-z-]*\): ## /\1\t/p' Makefile | expand -t 16

demo: ## Eight agents and a standalone coordinator: a start, a crash and a restart. Needs only Rust
	@cargo build --locked --package barrier-server --package barrier-agent --bins --examples
	@"$${CARGO_TARGET_DIR:-target}/debug/examples/demo"

cluster-demo: ## A JobSet with a late slice, in each mode, on real kubelets. Needs root on Linux
	@tests/run cluster-demo

check: ## The linters and the tests that need no cluster. Installs what they need
	@tests/run check

test: ## That, the image, the installs from Git, and the cluster scenarios. Needs root on Linux
	@tests/run all

test-ecosystem: ## PyTorch, JAX, Karpenter, Kueue, Trainer, Prometheus, random mixes of JobSets, a release, an upgrade and other versions, on the cluster. PARTS picks some. Needs root on Linux
	@tests/run ecosystem $(PARTS)

lint: ## Only the formatters and linters
	@tests/run lint

image: ## Write the image to $(ARCHIVE), with no Docker daemon
	rm -rf dist/root
	deploy/image/compile dist/root
	deploy/image/pack dist/root $(IMAGE) $(ARCHIVE)

dist: ## Write a release into dist/, for amd64 and arm64. REGISTRY and URL say where it will be. Needs Debian 12
	REGISTRY='$(REGISTRY)' URL='$(URL)' deploy/release/build

generate: ## Rewrite the CRDs, the plug-in's snapshots, the reference of flags and of the queue's reasons, and the rendered manifests
	GENERATE=1 cargo test --workspace --lib --bins --test standalone -- the_charts_crds its_snapshots the_page_of_flags the_queues_reasons
	deploy/render deploy/manifests

soak: ## A million seeds of the fault simulation and three times 2,000 with the label and without, or as many as SEEDS says
	SEEDS=$${SEEDS:-2000} cargo test --locked --release --package barrier-simulation --lib -- --nocapture whatever_runs
	SEEDS=$${SEEDS:-1000000} cargo test --locked --release --package barrier-simulation --lib -- --nocapture every_promise

bench: ## Measure against the peers, into target/bench.json. PARTS picks some. Needs root on Linux
	@tests/run bench $(PARTS)
