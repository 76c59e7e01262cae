package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/sidecar"
	"github.com/meshd/meshd/journal"
	"github.com/meshd/meshd/proto"
)

// storedFlags are kept as [datadir.Flags]. The sidecar keeps the name, the invite
// and the hub with its identity and its links.
var storedFlags = []string{
	"listen", "http", "token", "peer-listen", "advertise", "peer", "no-discover", "ephemeral", "voter",
	"write-policy", "retain-age", "retain-bytes", "checkpoint-events", "beat-rate", "log-level", "clone",
}

// serveFlags works out how a sidecar starts. A flag comes from the command line,
// else from its variable, else from the data directory.
type serveFlags struct {
	cfg            sidecar.Config
	join, logLevel string
	retainAge      durationFlag
	retainBytes    sizeFlag
	detach         bool

	// given holds the flags from the command line and the environment.
	given datadir.Flags
	// empty holds, by flag, the flag or variable that was given with no value.
	empty map[string]string
	// notices are what the user is told before the start.
	notices []notice
}

type notice struct {
	level zerolog.Level
	text  string
}

func newServeFlags() *serveFlags {
	return &serveFlags{retainBytes: journal.DefaultRetainBytes, given: datadir.Flags{}, empty: map[string]string{}}
}

func (f *serveFlags) addTo(cmd *cobra.Command) {
	flags, cfg := cmd.Flags(), &f.cfg
	flags.SortFlags = false
	flags.BoolVar(&f.detach, "detach", false, "run in the background, and return once the sidecar answers")
	flags.StringVar(&cfg.Name, "name", "", "the runtime's `NAME` (default: the host's name and a few digits)")
	flags.StringVar(&cfg.Listen, "listen", "", "the NATS port for local clients, `ADDR` (default 127.0.0.1:4222, or a free port)")
	flags.StringVar(&cfg.HTTP, "http", "", "serve the HTTP API, probes and metrics on `ADDR`")
	flags.StringVar(&cfg.Token, "token", "", "ask local clients for `TOKEN`")
	flags.StringVar(&cfg.PeerListen, "peer-listen", "", "let other runtimes dial `ADDR`")
	flags.Var(listFlag{&cfg.Advertise}, "advertise", "the `ADDR` that others are told to dial (default: the peer port on this host's addresses)")
	flags.StringVar(&f.join, "join", "", "join the mesh of an invite: its `TOKEN`, @FILE, or @- for standard input")
	flags.Var(listFlag{&cfg.Peers}, "peer", "one more `ADDR` to dial; repeatable")
	flags.BoolVar(&cfg.NoDiscover, "no-discover", false, "dial only what was configured")
	flags.Var(listFlag{&cfg.Hubs}, "hub", "meet through the NATS server or cluster at `URL`; repeatable")
	flags.Var(textFlag{&cfg.HubCreds, readStoredPath}, "hub-creds", "the NATS credentials `FILE` for the hub")
	flags.Var(textFlag{&cfg.HubCA, readStoredPath}, "hub-ca", "the `FILE` of the authority that signed the hub's certificate")
	flags.Var(textFlag{&cfg.HubCert, readStoredPath}, "hub-cert", "the `FILE` of a client certificate for the hub")
	flags.Var(textFlag{&cfg.HubKey, readStoredPath}, "hub-key", "the `FILE` of that certificate's key")
	flags.Var(textFlag{&cfg.Clone, readStoredDir}, "clone", "report the unlanded work of the clone at `DIR` (default: the one that has the data directory)")
	flags.BoolVar(&cfg.Ephemeral, "ephemeral", false, "leave the mesh on a clean stop, and drop out if killed or cut off")
	flags.BoolVar(&cfg.Voter, "voter", false, "let this runtime be named a voter, which confirms locks")
	addWordFlag(cmd, &cfg.Policy, "write-policy", "strict (default), buffered or fast", journal.Strict, journal.Buffered, journal.Fast)
	flags.Var(&f.retainAge, "retain-age", "how long history is kept (default 7d)")
	flags.Var(&f.retainBytes, "retain-bytes", "how much history each journal keeps")
	flags.IntVar(&cfg.CheckpointEvents, "checkpoint-events", sidecar.DefaultCheckpointEvents, "write a checkpoint after `N` events, or sooner if they are large")
	flags.IntVar(&cfg.BeatRate, "beat-rate", proto.DefaultBeatRate, "beat a second less often for every `N` members that are heard")
	addWordFlag(cmd, &f.logLevel, "log-level", "debug, info (default), warn or error", "debug", "info", "warn", "error")
	flags.VisitAll(func(flag *pflag.Flag) { flag.Value = givenFlag{flag.Value, flag.Name, f} })
}

// givenFlag notes in its serveFlags what the user gives for a flag.
type givenFlag struct {
	pflag.Value
	name string
	in   *serveFlags
}

var yesOrNo = map[string]string{"yes": "true", "on": "true", "no": "false", "off": "false"}

func (g givenFlag) Set(text string) error {
	text = unwrap(text)
	stored := slices.Contains(storedFlags, g.name)
	forgets := stored && strings.EqualFold(text, sidecar.None)
	switch before, repeated := g.in.given[g.name]; {
	case strings.Trim(text, ", ") == "":
		g.in.empty[g.name] = "--" + g.name
		return nil
	case stored && repeated && forgets != (before == sidecar.None):
		return errors.New(`give "none" or a value, not both`)
	case forgets:
		g.in.given[g.name] = sidecar.None
		return nil
	case g.Type() == "bool":
		text = cmp.Or(yesOrNo[strings.ToLower(text)], text)
	}
	if err := g.Value.Set(text); err != nil {
		if g.Type() == "bool" {
			return errors.New("write true or false")
		}
		return err
	}
	g.in.given[g.name] = g.String()
	return nil
}

func variableOf(flag string) string {
	return "MESHD_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// resolve completes the configuration, all but what only a sidecar's own process has.
func (f *serveFlags) resolve(a *app, cmd *cobra.Command) (err error) {
	cfg := &f.cfg
	if err := f.readVariables(cmd, os.LookupEnv); err != nil {
		return err
	}
	if cfg.Data, err = a.dataDir(); err != nil {
		return err
	}
	if err := f.readStored(cmd); err != nil {
		return err
	}
	switch {
	case cfg.Name != "" && !proto.ValidRuntime(cfg.Name):
		return usagef("--name %q is not a runtime's name; use up to %d small letters, digits and inner dashes", cfg.Name, proto.MaxRuntimeName)
	case cfg.Voter && cfg.Ephemeral:
		return usagef("a voter must stay in the mesh; give --voter=false or --ephemeral=false")
	case cfg.Voter && cmp.Or(cfg.Policy, journal.Strict) != journal.Strict:
		return usagef("a voter must never lose what it has confirmed; give --write-policy strict or --voter=false")
	case cfg.BeatRate < 1:
		return usagef("--beat-rate must be at least 1")
	case cfg.CheckpointEvents < 1:
		return usagef("--checkpoint-events must be at least 1")
	case strings.ContainsAny(f.given["token"], "\r\n"):
		return usagef("--token has a line break in it; give it on one line")
	}
	if f.join != "" {
		if cfg.Join, err = a.readInvite(f.join); err != nil {
			return fmt.Errorf("--join: %w", err)
		}
		// A pipe can be read only once, so a sidecar in the background is given the invite itself.
		f.given["join"] = cfg.Join.Token()
	}
	cfg.Retention = &journal.Retention{Age: time.Duration(f.retainAge.or(proto.Duration(journal.DefaultRetainAge))), Bytes: int64(f.retainBytes)}
	delete(f.given, "detach")
	f.noteEmpty()
	return nil
}

// readVariables sets each flag that was not given from its variable.
func (f *serveFlags) readVariables(cmd *cobra.Command, lookup func(string) (string, bool)) (err error) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		name := variableOf(flag.Name)
		value, set := lookup(name)
		_, given := f.given[flag.Name]
		_, ours := flag.Value.(givenFlag)
		switch {
		case !set || given || err != nil:
		case !ours && (flag.Changed || flag.Name != "data" && flag.Name != "json"):
		case unwrap(value) == "":
			f.empty[flag.Name] = cmp.Or(f.empty[flag.Name], name)
		default:
			if bad := flag.Value.Set(value); bad != nil {
				err = usagef("%s: %v", name, bad)
			}
		}
	})
	return err
}

// over returns the flags that are to be stored, if stored are those stored now.
func (f *serveFlags) over(stored datadir.Flags) datadir.Flags {
	flags := datadir.Flags{}
	maps.Copy(flags, stored)
	if f.given["peer-listen"] == sidecar.None {
		delete(flags, "advertise")
	}
	for _, name := range storedFlags {
		switch value, given := f.given[name]; {
		case value == sidecar.None, value == "false" && name != "token":
			delete(flags, name)
		case given:
			flags[name] = value
		}
	}
	return flags
}

// readStored sets each flag that was not given from the data directory, and says which.
func (f *serveFlags) readStored(cmd *cobra.Command) error {
	dir := f.cfg.Data
	stored, err := datadir.ReadFlags(dir)
	if errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("%w; if this runs in a sandbox, start the sidecar outside it; or name a writable directory with --data", err)
	} else if err != nil {
		return err
	}
	f.cfg.Flags = f.over(stored)
	var used []string
	for _, name := range slices.Sorted(maps.Keys(f.cfg.Flags)) {
		value := f.cfg.Flags[name]
		if _, given := f.given[name]; given {
			continue
		}
		if !slices.Contains(storedFlags, name) {
			f.notef(zerolog.WarnLevel, "this release does not know the stored flag --%s, and ignores it", name)
			continue
		}
		flag := cmd.Flags().Lookup(name).Value.(givenFlag)
		if err := flag.Value.Set(value); err != nil {
			return fmt.Errorf("the stored --%s is not usable: %w; give it again, or forget it with --%[1]s=none", name, err)
		}
		if name == "token" || flag.Type() == "bool" {
			used = append(used, "--"+name)
		} else {
			used = append(used, "--"+name+" "+value)
		}
	}
	if used = append(used, f.storedHub()...); len(used) > 0 {
		f.notef(zerolog.InfoLevel, "using the stored %s; the value none forgets one", strings.Join(used, ", "))
	}
	switch {
	case f.given["token"] == sidecar.None:
		f.notef(zerolog.WarnLevel, "with the token none, no token is asked, and every local user can use this sidecar")
	case stored == nil && datadir.HasRun(dir):
		f.notef(zerolog.WarnLevel, "no flags are stored from this runtime's last start; if it had any that this one lacks, such as --peer-listen or --token, give them once with `meshd restart`")
	}
	return nil
}

// storedHub returns the hub's flags that the sidecar will take from its stored links.
func (f *serveFlags) storedHub() (used []string) {
	links, _ := datadir.ReadLinks(f.cfg.Data) // The sidecar reports damage.
	var hosts []string
	for _, hub := range links.Hubs {
		hosts = append(hosts, hostOf(hub))
	}
	for _, flag := range [][2]string{
		{"hub", strings.Join(hosts, ",")}, {"hub-creds", links.HubCreds}, {"hub-ca", links.HubCA}, {"hub-cert", links.HubCert}, {"hub-key", links.HubKey},
	} {
		if flag[1] != "" && f.given[flag[0]] == "" && f.given["hub"] != sidecar.None {
			used = append(used, "--"+flag[0]+" "+flag[1])
		}
	}
	return used
}

// noteEmpty says what follows from each empty value. That is how a secret arrives
// which CI withholds, and a shell variable that is not set.
func (f *serveFlags) noteEmpty() {
	for _, name := range slices.Sorted(maps.Keys(f.empty)) {
		if _, given := f.given[name]; given {
			continue
		}
		effect := "counts as not given"
		switch id, _ := datadir.ReadIdentity(f.cfg.Data); {
		case name == "token" && f.cfg.Token == "":
			effect = "so no token is asked, and every local user can use this sidecar"
		case name != "join":
		case id.Linked || id.Inviter != "":
			effect = "so this runtime stays in the mesh that it has"
		case f.cfg.Ephemeral:
			effect = "so this runtime joins no mesh, and refuses claims unless they have --require local; CI may have withheld the secret"
		default:
			effect = "so this runtime joins no mesh, and its claims exclude nobody elsewhere; give it the output of `meshd invite`"
		}
		f.notef(zerolog.WarnLevel, "%s is empty, and %s", f.empty[name], effect)
	}
}

func (f *serveFlags) notef(level zerolog.Level, format string, args ...any) {
	f.notices = append(f.notices, notice{level, fmt.Sprintf(format, args...)})
}

// warn shows the notices to someone who will not see the sidecar's log.
func (f *serveFlags) warn(a *app) {
	for _, notice := range f.notices {
		a.warnf("%s", safe(notice.text))
	}
}
