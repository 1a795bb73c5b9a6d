# The targets that need servers get them from scripts/servers.sh.
# ARGS goes to the command: make test ARGS='-run Fencing -v'

SERVERS := $(CURDIR)/scripts/servers.sh
LINTER  := $(CURDIR)/bin/golangci-lint

# The library, and the guide's driver, which is a module of its own.
MODULES := . examples/driver

# Tests mostly wait for timeouts, so many run at once. Few packages do, since a
# starved session loses its lease.
TEST := go test -race -vet=off -count=1 -p 2 -parallel 32

# The longest packages start first. The command's tests and the guide's do little
# but wait, so they run beside these. integration/compat and integration/deployed
# have targets of their own.
WITH_TESTS := -race -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}'
DEPLOYED := $(addprefix integration/,zookeeper etcd consul postgres kubernetes security sessions)
APART := $(addprefix github.com/coord/coord/,cmd/coord integration/compat $(DEPLOYED))
PACKAGES = $(filter-out $(APART),$(shell go list $(WITH_TESTS) ./integration/conformance ./integration/... ./...))

# Go links a test binary anew for each run, unless it has a place to keep it.
KEEP := -o bin/tests/

# The race detector would sleep for a second at each exit.
export GORACE ?= atexit_sleep_ms=0

FUZZTIME ?= 100000x

.PHONY: compile test test-rules test-cluster test-deployed compat soak test-postgres18 bench scale fuzz lint

# Fetches and builds first, so that none of that runs beside the tests. One of
# them installs the command with -trimpath.
compile:
	$(SERVERS) true
	@$(TEST) $(KEEP) -exec true $(PACKAGES) >/dev/null
	go list -race -test -export ./cmd/coord >/dev/null
	go -C examples/driver list -race -test -export ./... >/dev/null
	go list -trimpath -export ./cmd/coord >/dev/null

# The search has no goroutines to race, and the detector would make it ten times slower.
test-rules:
	go test -vet=off -count=1 -v $(ARGS) ./internal/rules

# Tests and servers with small heaps would collect garbage all the time.
test: export GOGC ?= 400
test: compile test-rules
	@($(SERVERS) $(TEST) $(ARGS) ./cmd/coord && cd examples/driver && $(TEST) $(ARGS) ./...) & beside=$$!; \
	$(SERVERS) $(TEST) $(KEEP) $(ARGS) $(PACKAGES); status=$$?; \
	wait $$beside && exit $$status

test-cluster: compile
	COORD_CLUSTER=1 $(SERVERS) $(TEST) -run Cluster $(ARGS) ./rig/testserver
	COORD_CLUSTER=1 $(SERVERS) $(TEST) -timeout 30m $(ARGS) ./integration/failover/...

# A session on a slow link has no time to spare for other tests' servers, so those tests run alone.
test-deployed:
	$(SERVERS) $(TEST) -timeout 20m $(ARGS) $(addprefix ./,$(DEPLOYED))

compat:
	COORD_COMPAT=1 $(SERVERS) $(TEST) $(KEEP) $(ARGS) ./integration/compat

# CI leaves this to the soak, and so does not fetch a second PostgreSQL.
test-postgres18:
	COORD_POSTGRES_18=1 $(SERVERS) $(TEST) -timeout 20m $(ARGS) ./integration/postgres

soak: test-postgres18
	COORD_SOAK=1 $(SERVERS) go test -count=1 -v -timeout 2h -p 1 -run Soak $(ARGS) ./integration/failover/... ./integration/moves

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
