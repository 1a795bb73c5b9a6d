version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - dupl
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocognit
    - gocritic
    - godox
    - intrange
    - makezero
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        core-imports-only-the-standard-library:
          list-mode: strict
          files:
            - ${base-path}/*.go
            - ${base-path}/driver/*.go
            - ${base-path}/internal/address/*.go
            - ${base-path}/internal/core/*.go
            - ${base-path}/internal/moving/*.go
            - ${base-path}/internal/names/*.go
            - ${base-path}/internal/port/*.go
            - ${base-path}/internal/rules/*.go
            - ${base-path}/internal/setup/*.go
            - ${base-path}/internal/signpost/*.go
            - ${base-path}/internal/wait/*.go
            - "!$test"
          allow:
            - $gostd
            - github.com/coord/coord/driver
            - github.com/coord/coord/internal
    errcheck:
      exclude-functions:
        # Both are safe to defer, and the docs show them so.
        - (github.com/coord/coord.Hold).Release
        - (github.com/coord/coord.Session).Close
    gocognit:
      min-complexity: 35
    govet:
      enable: [nilness, unusedwrite]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,testing.TB"
        - name: context-keys-type
        - name: error-return
        - name: error-strings
        - name: exported
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: unexported-return
        - name: var-naming
  exclusions:
    presets: [std-error-handling]
    rules:
      # errcheck wants the blank identifier before a received error that is dropped.
      - linters: [staticcheck]
        text: "S1005: unnecessary assignment to the blank identifier"
        source: _ = <-
      # An example may end with log.Fatal.
      - path: (^examples/|example.*_test\.go$)
        linters: [gocritic]
        text: exitAfterDefer

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
