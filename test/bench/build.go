package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
)

// programs holds the paths of what is measured.
type programs struct{ meshd, etcd, nats string }

// build compiles the programs alike. The go command skips one that is up to date.
func build(ctx context.Context, opts options) (programs, error) {
	bin := filepath.Join(opts.dir, "bin")
	p := programs{meshd: opts.meshd, etcd: filepath.Join(bin, "etcd"), nats: filepath.Join(bin, "nats-server")}
	if _, err := os.Stat("etcd.go"); err != nil {
		return p, fmt.Errorf("run this command in test/bench: %w", err)
	}
	builds := [][]string{{"-o", p.nats, "github.com/nats-io/nats-server/v2"}}
	if !opts.skipEtcd {
		builds = append(builds, []string{"-o", p.etcd, "go.etcd.io/etcd/server/v3"})
	}
	var tags string
	if opts.profile != "" {
		tags = "profile"
		if err := os.MkdirAll(opts.profile, 0o750); err != nil {
			return p, err
		}
	}
	if p.meshd == "" {
		p.meshd = filepath.Join(bin, "meshd"+tags)
		builds = append(builds, []string{"-C", "../..", "-tags", tags, "-o", p.meshd, "./cmd/meshd"})
	}
	log.Printf("building into %s", bin)
	for _, args := range builds {
		// A version stamp would have each commit link all three again.
		last := len(args) - 1
		cmd := exec.CommandContext(ctx, "go", "build")
		cmd.Args = append(append(cmd.Args, args[:last]...), "-buildvcs=false", args[last])
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
		if out, err := cmd.CombinedOutput(); err != nil {
			return p, fmt.Errorf("building %s: %w\n%s", args[last], err, out)
		}
	}
	return p, nil
}
