# The targets that need servers get them from scripts/servers.sh.
# ARGS goes to the command: make test ARGS='-run Fencing -v'

SERVERS := $(CURDIR)/scripts/servers.sh
LINTER  := $(CURDIR)/bin/golangci-lint

# The library, and the guide's driver, which is a module of its own.
MODULES := . examples/driver

# Tests mostly wait for timeouts, so many run at once.
TEST := go test -race -vet=off -count=1 -parallel 32 -timeout 20m

# Go links a test binary anew for each run, unless it has a place to keep it. There are
# two places, since some folders of integration have the names of other packages.
UNIT        := $(TEST) -o bin/tests/unit/
INTEGRATION := $(TEST) -o bin/tests/integration/

# The packages outside integration, but for the command, whose tests run beside them.
PACKAGES = $(shell go list -race -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./... | grep -v -e /integration/ -e /cmd/)

# The folders of test-integration are in two groups, which run side by side. Those that keep
# the processor busy run two at a time, the longest first. A new folder counts as one that waits.
BUSY    := kubernetes moves postgres consul zookeeper sessions etcd locks nodes surveys
WAITING := failover $(filter-out $(BUSY) failover compat,$(patsubst integration/%/,%,$(filter %/,$(wildcard integration/*/))))

# These tests have no time to spare for other tests' servers, so they run last and alone.
ALONE := OnASlowLink|WithinASecond

# The runs of the conformance suite that make test has. test-integration has the others.
SUITES := ^TestConformance$$/^(zookeeper|etcd|etcd34|consul)$$

# How many busy folders run at once, and how many tests of each folder. A starved session
# loses its lease, so lower these on a machine that is slow or busy.
FOLDERS_AT_ONCE ?= 2
TESTS_AT_ONCE   ?= 16

# The race detector would sleep for a second at each exit.
export GORACE ?= atexit_sleep_ms=0

FUZZTIME ?= 100000x

.PHONY: compile test test-packages test-command test-guide test-conformance test-rules test-integration test-busy test-waiting compat soak bench scale fuzz lint

# Tests and servers with small heaps would collect garbage all the time.
test test-integration: export GOGC ?= 400

# Fetches and builds first, so that none of that runs beside the tests. Some tests
# build the command, and one of them installs it with -trimpath.
compile:
	@$(SERVERS) true
	@$(UNIT) -c $(PACKAGES) >/dev/null
	@$(INTEGRATION) -c ./integration/... ./rig/testserver >/dev/null
	@go list -race -test -export ./cmd/coord >/dev/null
	@go -C examples/driver list -race -test -export ./... >/dev/null
	@go list -export ./cmd/coord >/dev/null
	@go list -trimpath -export ./cmd/coord >/dev/null

# The suites on real servers run last, because other tests' load can starve their short leases.
test: compile test-rules
	@$(MAKE) --no-print-directory --keep-going -j3 test-packages test-command test-guide
	@$(MAKE) --no-print-directory test-conformance

test-packages:
	@$(SERVERS) $(UNIT) -p 2 $(PACKAGES) $(ARGS)

test-command:
	@$(SERVERS) $(TEST) ./cmd/coord $(ARGS)

test-guide:
	@cd examples/driver && $(TEST) ./... $(ARGS)

test-conformance:
	@$(SERVERS) $(INTEGRATION) -p 3 -run '$(SUITES)' ./integration/zookeeper ./integration/etcd ./integration/consul $(ARGS)

# The search has no goroutines to race, and the detector would make it ten times slower.
test-rules:
	go test -vet=off -count=1 -v ./internal/rules $(ARGS)

test-integration: compile
	@$(MAKE) --no-print-directory --keep-going -j2 test-busy test-waiting
	$(SERVERS) $(INTEGRATION) -run '$(ALONE)' ./integration/sessions $(ARGS)

FOLDERS = COORD_CLUSTER=1 $(SERVERS) $(INTEGRATION) -parallel $(TESTS_AT_ONCE) -skip '$(ALONE)|$(SUITES)'

test-busy:
	@$(FOLDERS) -p $(FOLDERS_AT_ONCE) $(addprefix ./integration/,$(BUSY)) $(ARGS)

test-waiting:
	@$(FOLDERS) -p 1 $(addprefix ./integration/,$(WAITING)) ./rig/testserver $(ARGS)

compat:
	COORD_COMPAT=1 $(SERVERS) $(INTEGRATION) ./integration/compat $(ARGS)

# The repeats of the suite come first, then PostgreSQL 18, and then the random faults.
# Those run without the race detector, so that they get through more work.
soak: export COORD_SOAK = 1
soak:
	$(SERVERS) $(TEST) -timeout 1h -p 1 -run SoakConformance ./integration/... $(ARGS)
	COORD_POSTGRES_18=1 $(SERVERS) $(TEST) -timeout 1h ./integration/postgres $(ARGS)
	$(SERVERS) go test -count=1 -v -timeout 2h -p 1 -run Soak -skip SoakConformance ./integration/... $(ARGS)

bench:
	$(SERVERS) go run ./bench $(ARGS)

scale:
	$(SERVERS) go run ./bench $(ARGS) scale

fuzz:
	grep -ro --include='*_test.go' '^func Fuzz[A-Za-z0-9_]*' . | while IFS=': ' read -r file _ target; do \
		(cd "$$(dirname "$$file")" && go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1x) || exit; \
	done

lint: $(LINTER)
	@unformatted=$$(gofmt -l .) && test -z "$$unformatted" || { echo "run gofmt on: $$unformatted"; exit 1; }
	for module in $(MODULES); do (cd $$module && $(LINTER) run ./...) || exit; done
	for module in $(MODULES); do for os in linux darwin windows; do GOOS=$$os go -C $$module vet ./... || exit; done; done

$(LINTER): tools/go.mod
	go -C tools build -o $@ github.com/golangci/golangci-lint/v2/cmd/golangci-lint
