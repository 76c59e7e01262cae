// Command bench measures real meshd processes, beside etcd and NATS KV where
// they do the same work, and prints Markdown tables. It uses meshd only as a
// user can, and is a module of its own to keep etcd out of the product's.
//
// Run it in this directory, on an idle Linux machine:
//
//	go run .
//	go run . -only three,alone -skip-etcd -profile /tmp/profiles
//
// A missed target is a result. The command fails only if a measurement does.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"go.etcd.io/etcd/api/v3/version"
)

// A row is a measurement that can be run by itself. It adds lines to the report.
type row struct {
	name, about string
	measure     func(context.Context, *lab) error
}

var rows = []row{
	{"three", "3 runtimes, 64 clients on one of them", threeRow},
	{"alone", "1 runtime, 64 clients", aloneRow},
	{"contended", "3 runtimes, 64 clients queueing for one path", contendedRow},
	{"latency1", "1 runtime, one client", latencyRow(1, 1)},
	{"latency3", "3 runtimes, one client", latencyRow(3, 1.4)},
	{"far", "3 runtimes 40 ms apart, 16 clients on their own paths and on one", farRow},
	{"majority", "3 voters: a majority claim beside a linked one and etcd's lock", majorityRow},
	{"failover", "the longest gap in grants when a voter is killed, or etcd's leader", failoverRow},
	{"catchup", "a stopped member catches up", catchUpRow},
	{"job", "a CI job's first grant over a home line, behind 50,000 events", jobRow},
	{"start", "start to first claim, and idle memory", startRow},
	{"idle", "memory after minutes of idling", idleRow},
	{"large", "100,000 live claims: time, memory and checkpoints", largeRow},
	{"renewal", "the slowest renewal beside the costliest requests", renewalRow},
	{"command", "meshd check as a whole process", commandRow},
	{"hooks", "an agent's hooks in a repository of 50,000 files", hooksRow},
	{"replay", "a repository's history as agents: conflicts, warnings and false alarms", replayRow},
	{"worktrees", "unlanded work in 16 worktrees of 50,000 files", worktreesRow},
	{"page", "meshd ui in Chromium, with 10,000 claims and 64 members", pageRow},
	{"history", "start-up after 1,000,000 events", historyRow},
	{"log", "meshd log PATH over 1,000,000 events", logRow},
	{"spread", "clients spread over 3 runtimes", spreadRow},
	{"kv", "against NATS KV", kvRow},
	{"policies", "the weaker write policies", policiesRow},
	{"star", "4, 16 and 64 runtimes around one of them", scaleRow(star)},
	{"hub", "4, 16 and 64 runtimes on a hub", scaleRow(hub)},
	{"crowd", "256 runtimes on a hub converge and grant", crowdRow},
	{"traffic", "what an idle runtime receives among 16 and 64", trafficRow},
}

// rowTimeout bounds a row on a machine that is far too slow for it.
const rowTimeout = 30 * time.Minute

type options struct {
	rows                []row
	sizes               []int
	runs, shrink        int
	running, crowd      int
	beatRate            int
	duration            time.Duration
	skipEtcd            bool
	restricted          bool
	meshd, profile, dir string
	// The row replay plays so many commits up to rev of repo.
	repo, rev string
	commits   int
	idle      time.Duration
}

func main() {
	log.SetFlags(0)
	opts, err := parseFlags()
	if err == nil {
		err = run(opts)
	}
	if err != nil {
		log.Fatal("bench: ", err)
	}
}

func parseFlags() (options, error) {
	var o options
	// The system's temporary directory is often in memory, where a sync is free.
	cache, _ := os.UserCacheDir()
	only := flag.String("only", "", "run only the rows `NAME,...`")
	sizes := flag.String("sizes", "4,16,64", "the rising numbers of runtimes, `N,...`, in the rows star and hub; the row page takes the last, and traffic the last two")
	flag.IntVar(&o.runs, "runs", 3, "how many runs each median is taken of")
	flag.DurationVar(&o.duration, "duration", 1500*time.Millisecond, "how long one run of cycles lasts")
	flag.IntVar(&o.shrink, "shrink", 1, "divide the numbers of events and live claims by `N`, for a quick look")
	flag.IntVar(&o.running, "running", 6, "in the row page, keep `N` members running; the others join, claim and stop")
	flag.IntVar(&o.crowd, "crowd", 256, "start `N` runtimes in the row crowd; each needs up to 80 MiB")
	flag.IntVar(&o.beatRate, "beat-rate", 16, "in the row crowd, give each sidecar --beat-rate `N`")
	flag.BoolVar(&o.skipEtcd, "skip-etcd", false, "leave etcd out")
	flag.BoolVar(&o.restricted, "restricted", false, "restrict each mesh before its members join")
	flag.StringVar(&o.meshd, "meshd", "", "measure the program at `PATH`, and not the enclosing checkout")
	flag.StringVar(&o.profile, "profile", "", "write each sidecar's profile to `DIR`/<row>-<runtime>.prof")
	flag.StringVar(&o.dir, "dir", filepath.Join(cache, "meshd-bench"), "keep programs and data in `DIR`, on the disk to measure")
	flag.StringVar(&o.repo, "repo", "../..", "replay the history of the repository at `PATH`")
	flag.StringVar(&o.rev, "rev", "HEAD", "replay the history up to `COMMIT`")
	flag.IntVar(&o.commits, "commits", 80, "replay the last `N` commits")
	flag.DurationVar(&o.idle, "idle", 2*time.Minute, "how long the row worktrees watches an idle sidecar")
	flag.Usage = func() {
		log.Print("Flags:")
		flag.PrintDefaults()
		log.Print("Rows:")
		for _, r := range rows {
			log.Printf("  %-10s %s", r.name, r.about)
		}
	}
	flag.Parse()
	switch {
	case flag.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q; select rows with -only", flag.Arg(0))
	case o.runs < 1 || o.commits < 1 || o.duration <= 0 || o.idle <= 0:
		return o, errors.New("-runs, -commits, -duration and -idle must be positive")
	case o.running < 2 || o.crowd < 3:
		return o, errors.New("-running must be at least 2, and -crowd at least 3")
	case o.shrink < 1 || o.shrink > 100:
		return o, errors.New("-shrink must be between 1 and 100")
	}
	var err error
	for _, path := range []*string{&o.meshd, &o.profile, &o.dir, &o.repo} {
		if *path != "" {
			if *path, err = filepath.Abs(*path); err != nil {
				return o, err
			}
		}
	}
	for text := range strings.SplitSeq(*sizes, ",") {
		n, err := strconv.Atoi(text)
		if err != nil || n < 2 || (len(o.sizes) > 0 && n <= slices.Max(o.sizes)) {
			return o, fmt.Errorf("-sizes %s: give rising numbers, from 2", *sizes)
		}
		o.sizes = append(o.sizes, n)
	}
	o.rows, err = selectRows(*only)
	return o, err
}

func selectRows(only string) ([]row, error) {
	if only == "" {
		return rows, nil
	}
	var selected []row
	for name := range strings.SplitSeq(only, ",") {
		i := slices.IndexFunc(rows, func(r row) bool { return r.name == strings.TrimSpace(name) })
		if i < 0 {
			return nil, fmt.Errorf("there is no row %q; -help lists them", name)
		}
		selected = append(selected, rows[i])
	}
	return selected, nil
}

func run(opts options) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	programs, err := build(ctx, opts)
	if err != nil {
		return err
	}
	machine, err := describeMachine(opts.dir)
	if err != nil {
		return err
	}
	var results report
	var failed []string
	for _, r := range opts.rows {
		began := time.Now()
		l := &lab{options: opts, programs: programs, report: &results, row: r.name}
		if err := l.apart(ctx, r.measure); err != nil {
			log.Printf("%s failed: %v", r.name, err)
			failed = append(failed, r.name)
		} else {
			log.Printf("%s took %.0f s", r.name, time.Since(began).Seconds())
		}
		if ctx.Err() != nil {
			break
		}
	}
	fmt.Printf("`%s`: medians of %d runs, with etcd %s.\n%s\n%s",
		strings.Join(append([]string{"go run ."}, os.Args[1:]...), " "), opts.runs, version.Version, machine, &results)
	if len(failed) > 0 {
		return fmt.Errorf("these rows failed: %s", strings.Join(failed, ", "))
	}
	return nil
}
