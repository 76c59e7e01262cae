package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/setup"
	"github.com/meshd/meshd/internal/sidecar"
	"github.com/meshd/meshd/proto"
)

// joinWait is how long init waits to say whether a link came up.
const joinWait = 10 * time.Second

// resolveInitFlags adds to what the user gave: a name, a token, and for a runtime
// that begins a mesh a peer port, so that an invite needs no restart.
func (a *app) resolveInitFlags(clone *setup.Clone, f *serveFlags, serve *cobra.Command) error {
	if a.token != "" {
		f.given["token"] = a.token
	}
	if err := f.resolve(a, serve); err != nil {
		return err
	}
	id, err := datadir.ReadIdentity(clone.Data)
	isNew := errors.Is(err, datadir.ErrNoIdentity) && !datadir.Used(clone.Data)
	if isNew && f.given["name"] == "" {
		f.given["name"] = readableName(clone.Main)
	}
	if !isNew && f.cfg.Name != "" && f.cfg.Name != id.Name {
		return fmt.Errorf("this clone's runtime is called %s; leave out --name, or stop it and rename it with `meshd repair --new-identity --name %s`", id.Name, f.cfg.Name)
	}
	if !clone.Done {
		clone.NewRuntime, clone.WasRunning = isNew, datadir.Running(clone.Data)
	}
	add := func(flag, value string) {
		if f.given[flag] == "" && f.cfg.Flags[flag] == "" {
			f.given[flag] = value
			if !slices.Contains(clone.Flags, flag) {
				clone.Flags = append(clone.Flags, flag)
			}
		}
	}
	add("token", rand.Text())
	if links, _ := datadir.ReadLinks(clone.Data); !clone.Done && f.cfg.Join == nil && !id.Linked && id.Inviter == "" && len(links.Hubs)+len(f.cfg.Hubs) == 0 {
		add("peer-listen", freePeerPort())
	}
	return nil
}

// readableName says whose clone of what a runtime is. The digits tell two such clones apart.
func readableName(root string) string {
	const digits = 4
	who := ""
	if u, err := user.Current(); err == nil {
		who = u.Username[strings.LastIndex(u.Username, `\`)+1:]
	}
	stem := strings.Join(regexp.MustCompile(`[a-z0-9]+`).FindAllString(strings.ToLower(who+" "+filepath.Base(root)), -1), "-")
	stem = strings.TrimRight(stem[:min(len(stem), proto.MaxRuntimeName-digits-1)], "-")
	return strings.TrimLeft(fmt.Sprintf("%s-%0*x", stem, digits, mathrand.N(1<<(4*digits))), "-")
}

// freePeerPort picks a port that is likely to be free after a reboot too: by chance,
// so that two clones differ, and below those that the system hands out.
func freePeerPort() string {
	const first, ports = 20000, 12000
	for range 100 {
		port := strconv.Itoa(first + mathrand.N(ports))
		if listener, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			_ = listener.Close()
			return "0.0.0.0:" + port
		}
	}
	return "0.0.0.0:0"
}

// initSidecar has a sidecar run with the flags, stores the clone's state, and describes the sidecar.
func (a *app) initSidecar(ctx context.Context, clone *setup.Clone, f *serveFlags, dryRun bool) (string, error) {
	_, endpoint, err := a.localProcess()
	running := err == nil
	if !running && !errors.Is(err, client.ErrNoSidecar) {
		return "", err
	}
	stored, err := datadir.ReadFlags(clone.Data)
	if err != nil {
		return "", err
	}
	id, _ := datadir.ReadIdentity(clone.Data) // A start reports damage.
	stale := running && (!endpoint.Restartable || f.cfg.Join != nil && (f.cfg.Join.Secret != id.Secret || isNewInvite(clone.Data, f.cfg.Join)) ||
		slices.ContainsFunc(storedFlags, func(name string) bool { return f.over(stored)[name] != stored[name] }))
	for _, notice := range f.notices {
		if notice.level >= zerolog.WarnLevel {
			a.warnf("%s", safe(notice.text))
		}
	}
	switch {
	case dryRun && !running:
		return "would start, with its data in " + clone.Data, nil
	case dryRun && stale:
		return "would restart with new flags, and keep its claims", nil
	case dryRun:
		return "would go on as it is", nil
	case !running:
		_, err = startDetached(ctx, clone.Data, f.given)
	case stale:
		err = a.restartWith(ctx, clone.Data, endpoint, f.given)
	}
	if err == nil && clone.NewRuntime && !clone.Done && f.cfg.Join == nil && !f.cfg.Ephemeral {
		err = a.restrictNewMesh(ctx)
	}
	if err == nil {
		err = clone.Save()
	}
	if err != nil {
		return "", err
	}
	return describeRuntime(clone.Data)
}

// isNewInvite reports whether an invite to a restricted mesh is one that the runtime in dir has yet to hear of.
func isNewInvite(dir string, invite *proto.Invite) bool {
	saved, _ := datadir.ReadAccess(dir) // A start reports damage.
	return slices.ContainsFunc(invite.Certificates, func(shown []byte) bool {
		return !slices.ContainsFunc(saved.Certificates, func(known []byte) bool { return slices.Equal(known, shown) })
	})
}

func (a *app) restrictNewMesh(ctx context.Context) error {
	mesh, err := a.connect()
	if err != nil {
		return err
	}
	defer mesh.Close()
	_, err = mesh.Restrict(ctx)
	return err
}

func describeRuntime(dir string) (string, error) {
	endpoint, err := datadir.ReadEndpoint(dir)
	if err != nil {
		return "", err
	}
	id, err := datadir.ReadIdentity(dir)
	if err != nil {
		return "", err
	}
	text := "runtime " + id.Name
	if endpoint.Token != "" {
		text += ", with a token"
	}
	if len(endpoint.Advertise) > 0 {
		text += "; those with a `meshd invite` can dial " + endpoint.Advertise[0]
	}
	access, err := datadir.ReadAccess(dir)
	if len(access.Certificates) == 0 {
		text += "; invites never expire in this mesh, and `meshd restrict` changes that"
	}
	return text, err
}

// awaitLink waits a moment for a link, and says with whom.
func (a *app) awaitLink(ctx context.Context) (string, error) {
	mesh, err := a.connect()
	if err != nil {
		return "", err
	}
	defer mesh.Close()
	state, err := awaitJoin(ctx, mesh, joinWait)
	if err != nil {
		return "", err
	}
	if state.ShutOut != nil {
		return "", state.ShutOut
	}
	if linked := namesIn(state, proto.StateLinked); len(linked) > 0 {
		return "linked with " + few(linked), nil
	}
	meanwhile := map[bool]string{false: "claims exclude nobody elsewhere", true: "this runtime is not admitted"}[state.Restricted]
	return "", errors.New("no member has answered yet, so " + meanwhile + "; the sidecar goes on trying" +
		strings.TrimSuffix(linksNotReady(state.Links, false), "\n"))
}

// undoSidecar leaves the sidecar as init found it. A runtime that others know is never deleted.
func (a *app) undoSidecar(ctx context.Context, clone *setup.Clone, dryRun bool) (detail string, err error) {
	id, _ := datadir.ReadIdentity(clone.Data) // One that is damaged is kept.
	remove := clone.NewRuntime && id.Name != "" && !id.Linked
	switch {
	case remove:
		detail = "ends, and its data is removed"
	case id.Linked && !clone.WasRunning:
		detail = "ends; its data stays in " + clone.Data + ", since it is a member of a mesh. To leave that: `meshd serve --detach`, then `meshd leave`"
	default:
		detail = "has its earlier flags, and no longer starts by itself"
	}
	if dryRun {
		return detail, nil
	}
	if err := clone.Forget(); err != nil {
		return "", err
	}
	// Members may dial its peer port.
	added := slices.DeleteFunc(clone.Flags, func(flag string) bool { return flag == "peer-listen" && id.Linked })
	_, endpoint, err := a.localProcess()
	switch {
	case errors.Is(err, client.ErrNoSidecar):
		err = nil
	case err != nil, clone.WasRunning && len(added) == 0:
		return detail, err
	case clone.WasRunning:
		forget := datadir.Flags{}
		for _, flag := range added {
			forget[flag] = sidecar.None
		}
		return detail, a.restartWith(ctx, clone.Data, endpoint, forget)
	default:
		_, err = a.stopProcess(ctx, clone.Data, endpoint.PID, terminate)
	}
	switch {
	case err != nil:
		return "", err
	case remove:
		return detail, clone.RemoveRuntime()
	}
	return detail, datadir.ForgetFlags(clone.Data, added)
}
