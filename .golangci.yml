version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - misspell
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      # A folder uses only those below it: test, cmd, processors, state/query, pipeline, then codecs, state and internal.
      rules:
        product:
          list-mode: lax
          files: ["$all", "!${base-path}/test/**", "!$test"]
          deny:
            - {pkg: github.com/orderly/orderly/test/, desc: only tests use the rigs}
            - {pkg: github.com/orderly/orderly/cmd/orderly/tooltest, desc: only tests use the rigs}
        libraries:
          list-mode: lax
          files: ["$all", "!${base-path}/test/**", "!${base-path}/cmd/**", "!$test"]
          deny:
            - {pkg: github.com/orderly/orderly/cmd/, desc: commands stand above the libraries}
        tools:
          list-mode: lax
          files: ["${base-path}/cmd/orderly/internal/**", "!$test"]
          allow:
            - github.com/orderly/orderly/cmd/orderly/internal/shared/
          deny:
            - {pkg: github.com/orderly/orderly/cmd/orderly/internal/, desc: a tool imports no other tool; move what they share to shared/}
        # internal/stages is the part of the processors that tools share with them, so it cannot be under processors/internal.
        stages:
          list-mode: lax
          files: ["${base-path}/internal/stages/**", "!$test"]
          allow:
            - github.com/orderly/orderly/processors/intake
            - github.com/orderly/orderly/processors/sequence
          deny:
            - {pkg: github.com/orderly/orderly/processors/, desc: the parts of stages use only the settings of processors}
        queries:
          list-mode: lax
          files: ["${base-path}/state/query/**", "!$test"]
          deny:
            - {pkg: github.com/orderly/orderly/processors/, desc: processors stand above queries}
            - {pkg: github.com/orderly/orderly/internal/stages/, desc: processors stand above queries}
        runtime:
          list-mode: lax
          files: ["${base-path}/pipeline/**", "!$test"]
          deny:
            - {pkg: github.com/orderly/orderly/processors/, desc: the runtime knows nothing of orders}
            - {pkg: github.com/orderly/orderly/codecs, desc: the runtime knows nothing of orders}
            - {pkg: github.com/orderly/orderly/state/order, desc: the runtime knows nothing of orders}
            - {pkg: github.com/orderly/orderly/state/query, desc: the runtime knows nothing of orders}
            - {pkg: github.com/orderly/orderly/internal/topology, desc: the runtime knows nothing of orders}
            - {pkg: github.com/orderly/orderly/internal/stages/, desc: the runtime knows nothing of orders}
            - {pkg: github.com/orderly/orderly/internal/orderkey, desc: the runtime knows nothing of orders}
            - {pkg: github.com/orderly/orderly/internal/reasons, desc: the runtime knows nothing of orders}
            - {pkg: github.com/orderly/orderly/internal/selectors, desc: the runtime knows nothing of orders}
            - {pkg: github.com/orderly/orderly/internal/versions, desc: the runtime knows nothing of orders}
        foundations:
          list-mode: lax
          files: ["${base-path}/codecs/**", "${base-path}/state/order/**", "${base-path}/state/store/**", "${base-path}/internal/**", "!${base-path}/internal/cli/**", "!${base-path}/internal/stages/**", "!${base-path}/internal/telemetry/**", "!$test"]
          allow:
            - github.com/orderly/orderly/pipeline/conn
            - github.com/orderly/orderly/pipeline/fault
          deny:
            - {pkg: github.com/orderly/orderly/processors/, desc: this folder stands below that package}
            - {pkg: github.com/orderly/orderly/internal/stages/, desc: this folder stands below that package}
            - {pkg: github.com/orderly/orderly/state/query, desc: this folder stands below that package}
            - {pkg: github.com/orderly/orderly/pipeline, desc: this folder stands below that package}
        service:
          list-mode: lax
          files: ["${base-path}/internal/cli/**", "${base-path}/internal/telemetry/**", "!$test"]
          deny:
            - {pkg: github.com/orderly/orderly/processors/, desc: pipeline/service stands on this folder}
            - {pkg: github.com/orderly/orderly/internal/stages/, desc: pipeline/service stands on this folder}
            - {pkg: github.com/orderly/orderly/state/query, desc: pipeline/service stands on this folder}
  exclusions:
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
