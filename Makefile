# make demo and make test need only Go, gcc and make. The targets that use other
# releases of rdma-core get them from conda-forge, with micromamba, mamba or conda.

GOTEST ?= go test
CONDA := $(shell command -v micromamba || command -v mamba || command -v conda)
PINNED := $(shell cat headers/VERSION)

# The releases of rdma-core that make test runs on: "system", or versions for scripts/on-releases.
RELEASE ?= $(if $(CONDA),$(PINNED),system)
ON_RELEASE = -exec "'$(CURDIR)/scripts/on-releases' $(RELEASE) --"

.PHONY: demo test test-kernel generate docs bench dist apidiff libraries

demo: libraries
	go run ./examples/demo

test: libraries
	@go run $(ON_RELEASE) ./cmd/efa version | sed -n 's/^loaded */Testing on /p'
	$(GOTEST) -count=1 $(ON_RELEASE) ./...
	cd helpers/etcdstore && $(GOTEST) -count=1 $(ON_RELEASE) ./...

# The tests on Linux's own efa driver, in virtual machines: see docs/kernel-tests.md.
test-kernel:
	scripts/test-kernel

# RDMA_CORE=<version> or RDMA_CORE_PREFIX=<dir> picks another release than the pinned one.
generate:
	go generate .

docs:
	go run ./gen/reference

# Everything runs on one CPU: see docs/performance.md.
bench: libraries
	@scripts/need python3-pyverbs libfabric-dev
	prefix=$$(headers/fetch) && \
	libfabric=$$(scripts/conda libfabric libfabric=2.6.0 rdma-core=$(PINNED))/lib/libfabric.so.1 && \
	CPATH=$$prefix/include LIBRARY_PATH=$$prefix/lib go build -tags bench -o bin/bench ./internal/test/bench && \
	LD_LIBRARY_PATH=$$prefix/lib taskset -c 0 bin/bench -libfabric $$libfabric $(BENCHFLAGS)
	@echo
	taskset -c 0 bin/bench -python /usr/bin/python3 $(BENCHFLAGS)

dist:
	scripts/dist

# BASE=<commit> compares with another commit than the last release.
apidiff:
	@scripts/apidiff "$(BASE)"

libraries:
	@scripts/need libc6-dev libibverbs1 ibverbs-providers
