version: "2"

run:
  build-tags: [faults, profile]

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - forbidigo
    - gocritic
    - misspell
    - nolintlint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    misspell:
      mode: restricted
    forbidigo:
      forbid:
        - pattern: ^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)$
          msg: a pure package takes the time as an argument
    depguard:
      rules:
        pure:
          list-mode: lax
          files:
            - ${base-path}/fold/*.go
            - ${base-path}/claims/*.go
            - ${base-path}/catchup/*.go
            - ${base-path}/internal/{assert,clock,prose,doctor,roster,writer,answer,round,voters,presence,grant,slots,inbox,access,node}/*.go
            - "!$test"
          deny:
            - {pkg: os, desc: this package is pure}
            - {pkg: net, desc: this package is pure}
            - {pkg: sync, desc: this package is pure}
            - {pkg: context, desc: this package is pure}
            - {pkg: math/rand, desc: this package is pure}
            - {pkg: crypto/rand, desc: this package is pure}
            - {pkg: github.com/nats-io, desc: this package is pure}
        proto:
          list-mode: lax
          files: ["${base-path}/proto/*.go", "!$test"]
          deny: &module
            - pkg: github.com/meshd/meshd/
              desc: imports run down the tree in docs/MESH.md
        fold:
          list-mode: lax
          files: ["${base-path}/fold/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
          deny: *module
        basics:
          list-mode: lax
          files: ["${base-path}/internal/{assert,clock,prose,doctor,roster}/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
            - github.com/meshd/meshd/internal/prose$
          deny: *module
        writer:
          list-mode: lax
          files: ["${base-path}/internal/{writer,answer}/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
            - github.com/meshd/meshd/fold$
            - github.com/meshd/meshd/internal/assert$
            - github.com/meshd/meshd/internal/clock$
            - github.com/meshd/meshd/internal/writer$
          deny: *module
        round:
          list-mode: lax
          files: ["${base-path}/internal/round/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
            - github.com/meshd/meshd/internal/answer$
            - github.com/meshd/meshd/internal/clock$
            - github.com/meshd/meshd/internal/doctor$
            - github.com/meshd/meshd/internal/prose$
            - github.com/meshd/meshd/internal/roster$
            - github.com/meshd/meshd/internal/writer$
          deny: *module
        catchup:
          list-mode: lax
          files: ["${base-path}/catchup/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
            - github.com/meshd/meshd/internal/assert$
            - github.com/meshd/meshd/internal/doctor$
            - github.com/meshd/meshd/internal/roster$
            - github.com/meshd/meshd/internal/round$
          deny: *module
        voters:
          list-mode: lax
          files: ["${base-path}/internal/voters/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
            - github.com/meshd/meshd/internal/answer$
            - github.com/meshd/meshd/internal/clock$
            - github.com/meshd/meshd/internal/doctor$
            - github.com/meshd/meshd/internal/prose$
            - github.com/meshd/meshd/internal/roster$
            - github.com/meshd/meshd/internal/round$
            - github.com/meshd/meshd/internal/writer$
          deny: *module
        presence:
          list-mode: lax
          files: ["${base-path}/internal/presence/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
            - github.com/meshd/meshd/internal/clock$
            - github.com/meshd/meshd/internal/doctor$
            - github.com/meshd/meshd/internal/roster$
            - github.com/meshd/meshd/internal/round$
            - github.com/meshd/meshd/internal/voters$
            - github.com/meshd/meshd/internal/writer$
          deny: *module
        grant:
          list-mode: lax
          files: ["${base-path}/internal/grant/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
            - github.com/meshd/meshd/claims$
            - github.com/meshd/meshd/internal/answer$
            - github.com/meshd/meshd/internal/assert$
            - github.com/meshd/meshd/internal/clock$
            - github.com/meshd/meshd/internal/doctor$
            - github.com/meshd/meshd/internal/prose$
            - github.com/meshd/meshd/internal/roster$
            - github.com/meshd/meshd/internal/round$
            - github.com/meshd/meshd/internal/voters$
            - github.com/meshd/meshd/internal/writer$
          deny: *module
        slots:
          list-mode: lax
          files: ["${base-path}/internal/slots/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
            - github.com/meshd/meshd/claims$
            - github.com/meshd/meshd/internal/answer$
            - github.com/meshd/meshd/internal/clock$
            - github.com/meshd/meshd/internal/grant$
            - github.com/meshd/meshd/internal/round$
          deny: *module
        inbox:
          list-mode: lax
          files: ["${base-path}/internal/inbox/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
            - github.com/meshd/meshd/fold$
            - github.com/meshd/meshd/internal/answer$
            - github.com/meshd/meshd/internal/assert$
            - github.com/meshd/meshd/internal/clock$
            - github.com/meshd/meshd/internal/doctor$
            - github.com/meshd/meshd/internal/prose$
            - github.com/meshd/meshd/internal/roster$
            - github.com/meshd/meshd/internal/round$
            - github.com/meshd/meshd/internal/writer$
          deny: *module
        access:
          list-mode: lax
          files: ["${base-path}/internal/access/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
            - github.com/meshd/meshd/catchup$
            - github.com/meshd/meshd/internal/answer$
            - github.com/meshd/meshd/internal/assert$
            - github.com/meshd/meshd/internal/doctor$
            - github.com/meshd/meshd/internal/prose$
            - github.com/meshd/meshd/internal/roster$
            - github.com/meshd/meshd/internal/round$
          deny: *module
        node:
          list-mode: lax
          files: ["${base-path}/internal/node/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
            - github.com/meshd/meshd/catchup$
            - github.com/meshd/meshd/claims$
            - github.com/meshd/meshd/fold$
            - github.com/meshd/meshd/internal/access$
            - github.com/meshd/meshd/internal/answer$
            - github.com/meshd/meshd/internal/clock$
            - github.com/meshd/meshd/internal/doctor$
            - github.com/meshd/meshd/internal/grant$
            - github.com/meshd/meshd/internal/inbox$
            - github.com/meshd/meshd/internal/presence$
            - github.com/meshd/meshd/internal/slots$
            - github.com/meshd/meshd/internal/prose$
            - github.com/meshd/meshd/internal/roster$
            - github.com/meshd/meshd/internal/round$
            - github.com/meshd/meshd/internal/voters$
            - github.com/meshd/meshd/internal/writer$
          deny: *module
        claims:
          list-mode: lax
          files: ["${base-path}/claims/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
            - github.com/meshd/meshd/fold$
          deny: *module
        datadir:
          list-mode: lax
          files: ["${base-path}/internal/datadir/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
          deny: *module
        link:
          list-mode: lax
          files: ["${base-path}/link/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
          deny: *module
        journal:
          list-mode: lax
          files: ["${base-path}/journal/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
            - github.com/meshd/meshd/internal/datadir$
            - github.com/meshd/meshd/internal/doctor$
            - github.com/meshd/meshd/internal/history$
            - github.com/meshd/meshd/internal/jsfile$
          deny: *module
        jsfile:
          list-mode: lax
          files: ["${base-path}/internal/jsfile/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/internal/datadir$
          deny: *module
        refusals:
          list-mode: lax
          files: ["${base-path}/internal/refusals/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/claims$
            - github.com/meshd/meshd/proto$
          deny: *module
        history:
          list-mode: lax
          files: ["${base-path}/internal/history/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/claims$
            - github.com/meshd/meshd/proto$
          deny: *module
        broker:
          list-mode: lax
          files: ["${base-path}/internal/broker/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
            - github.com/meshd/meshd/internal/budget$
            - github.com/meshd/meshd/internal/datadir$
          deny: *module
        api:
          list-mode: lax
          files: ["${base-path}/internal/api/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
            - github.com/meshd/meshd/internal/budget$
            - github.com/meshd/meshd/internal/wire$
          deny: *module
        budget:
          list-mode: lax
          files: ["${base-path}/internal/budget/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
          deny: *module
        wire:
          list-mode: lax
          files: ["${base-path}/internal/wire/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
          deny: *module
        agent:
          list-mode: lax
          files: ["${base-path}/internal/agent/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
            - github.com/meshd/meshd/client$
            - github.com/meshd/meshd/internal/checkout$
            - github.com/meshd/meshd/internal/wire$
          deny: *module
        web:
          list-mode: lax
          files: ["${base-path}/internal/web/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
            - github.com/meshd/meshd/client$
            - github.com/meshd/meshd/claims$
            - github.com/meshd/meshd/internal/prose$
          deny: *module
        client:
          list-mode: lax
          files: ["${base-path}/client/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
          deny: *module
        runner:
          list-mode: lax
          files: ["${base-path}/internal/runner/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
            - github.com/meshd/meshd/client$
          deny: *module
        checkout:
          list-mode: lax
          files: ["${base-path}/internal/checkout/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
            - github.com/meshd/meshd/internal/datadir$
          deny: *module
        guard:
          list-mode: lax
          files: ["${base-path}/internal/guard/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
            - github.com/meshd/meshd/client$
            - github.com/meshd/meshd/internal/checkout$
            - github.com/meshd/meshd/internal/datadir$
          deny: *module
        unlanded:
          list-mode: lax
          files: ["${base-path}/internal/unlanded/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
            - github.com/meshd/meshd/claims$
            - github.com/meshd/meshd/internal/checkout$
          deny: *module
        setup:
          list-mode: lax
          files: ["${base-path}/internal/setup/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/internal/checkout$
            - github.com/meshd/meshd/internal/datadir$
            - github.com/meshd/meshd/internal/guard$
            - github.com/meshd/meshd/internal/hosts$
          deny: *module
        sidecar:
          list-mode: lax
          files: ["${base-path}/internal/sidecar/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
            - github.com/meshd/meshd/internal/budget$
            - github.com/meshd/meshd/catchup$
            - github.com/meshd/meshd/fold$
            - github.com/meshd/meshd/internal/access$
            - github.com/meshd/meshd/internal/api$
            - github.com/meshd/meshd/internal/broker$
            - github.com/meshd/meshd/internal/doctor$
            - github.com/meshd/meshd/internal/datadir$
            - github.com/meshd/meshd/internal/node$
            - github.com/meshd/meshd/internal/refusals$
            - github.com/meshd/meshd/internal/checkout$
            - github.com/meshd/meshd/internal/unlanded$
            - github.com/meshd/meshd/journal$
            - github.com/meshd/meshd/link$
          deny: *module
        hosts:
          list-mode: lax
          files: ["${base-path}/internal/hosts/*.go", "!$test"]
          deny: *module
        meshd:
          list-mode: lax
          files: ["${base-path}/cmd/meshd/*.go", "!$test"]
          allow:
            - github.com/meshd/meshd/proto$
            - github.com/meshd/meshd/client$
            - github.com/meshd/meshd/internal/agent$
            - github.com/meshd/meshd/internal/hosts$
            - github.com/meshd/meshd/internal/checkout$
            - github.com/meshd/meshd/internal/datadir$
            - github.com/meshd/meshd/internal/guard$
            - github.com/meshd/meshd/internal/doctor$
            - github.com/meshd/meshd/internal/setup$
            - github.com/meshd/meshd/internal/runner$
            - github.com/meshd/meshd/internal/web$
            - github.com/meshd/meshd/internal/sidecar$
            - github.com/meshd/meshd/journal$
          deny: *module
  exclusions:
    rules:
      - linters: [forbidigo]
        path-except: ^(proto|fold|claims|catchup|internal/(assert|clock|prose|doctor|roster|writer|answer|round|voters|presence|grant|inbox|access|node))/

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
