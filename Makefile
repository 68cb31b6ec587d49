# make demo and make test need only Go, gcc and make. The targets that use other
# releases of rdma-core get them from conda-forge, with micromamba, mamba or conda.

GOTEST ?= go test
VERSION ?= $(shell git describe --always --dirty)
CONDA := $(shell command -v micromamba || command -v mamba || command -v conda)
RELEASES := 28.9 53.0 59.amzn0 65.0

# The generator's tests do not depend on the release that is loaded.
PACKAGES = $(shell go list ./... | grep -v /gen)
PINNED = -exec "env LD_LIBRARY_PATH=$$(headers/fetch)/lib"

.PHONY: demo test test-releases test-kernel generate docs bench dist apidiff libraries

demo: libraries
	go run ./examples/demo

# The system's release gets the tests at full size, and the pinned one the race detector.
test: libraries
ifeq ($(CONDA),)
	@echo "No conda client is on the PATH, so the tests run on the system's rdma-core alone."
	$(GOTEST) -count=1 -race $(PACKAGES)
	$(GOTEST) -count=1 ./gen/...
	cd helpers/etcdstore && $(GOTEST) -count=1 ./...
else
	headers/fetch
	$(GOTEST) -count=1 ./...
	GORACE=atexit_sleep_ms=0 $(GOTEST) -count=1 -race -short $(PINNED) $(PACKAGES)
	cd helpers/etcdstore && $(GOTEST) -count=1 ./...
endif

# Each test binary is built once, and runs on the system's release and on all the others.
test-releases: libraries
	scripts/on-releases $(RELEASES) -- true
	$(GOTEST) -count=1 -timeout 20m -exec "$(CURDIR)/scripts/on-releases $(RELEASES) --" $(PACKAGES)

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
	@scripts/need python3-pyverbs
	prefix=$$(headers/fetch) && \
	CPATH=$$prefix/include LIBRARY_PATH=$$prefix/lib go build -tags bench -o bin/bench ./internal/test/bench && \
	LD_LIBRARY_PATH=$$prefix/lib taskset -c 0 bin/bench $(BENCHFLAGS)
	@echo
	taskset -c 0 bin/bench -python /usr/bin/python3 $(BENCHFLAGS)

# The archive holds the last commit.
dist:
	go build -trimpath -ldflags "-X main.version=$(VERSION)" -o dist/efa ./cmd/efa
	git archive --prefix=efa-go/ -o dist/efa-go-$(VERSION).tar.gz HEAD

# BASE=<commit> compares with another commit than the last release.
apidiff:
	@scripts/apidiff "$(BASE)"

libraries:
	@scripts/need libc6-dev libibverbs1 ibverbs-providers
