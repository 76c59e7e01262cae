package agent

import (
	"context"
	"path"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/proto"
)

type releaseArguments struct {
	Claim   string        `json:"claim,omitempty"`
	Paths   proto.Strings `json:"paths,omitempty"`
	All     bool          `json:"all,omitempty"`
	Require proto.Require `json:"require,omitempty"`
}

func (a *agent) release(ctx context.Context, args *releaseArguments) (proto.Reply, error) {
	if ways := slices.DeleteFunc([]bool{args.Claim != "", len(args.Paths) > 0, args.All}, func(given bool) bool { return !given }); len(ways) != 1 {
		return nil, proto.FieldErrorf(proto.InvalidRequest, "claim", "give either the id of one claim, or paths, or all: true")
	}
	release := func(c proto.Claim) proto.Request {
		return &proto.ReleaseRequest{Claim: c.ID, Session: a.session, Require: args.Require}
	}
	if args.Claim != "" {
		return a.Caller.Do(ctx, release(proto.Claim{ID: args.Claim}))
	}
	// For all, closing the session would be shorter, but would also end its deliveries.
	var named [][]string
	for _, typed := range args.Paths {
		scopes, err := a.scopes("paths", typed)
		if err != nil {
			return nil, err
		}
		named = append(named, scopes)
	}
	claims, passedOver, err := ClaimsAt(ctx, a.Caller, a.session, named, func(c *proto.Claim, scopes []string) (bool, error) {
		if !Within(c, scopes) {
			return false, proto.FieldErrorf(proto.InvalidRequest, "paths", "claim %s covers %s, and ends only as a whole; release it by its id, and claim again what you still need",
				c.ID, some(c.Paths, quoted))
		}
		return true, nil
	})
	if err != nil {
		return nil, err
	}
	for _, why := range passedOver {
		a.remarks = append(a.remarks, "Not released: "+why.Error()+".")
	}
	var unseenBy []string
	for _, released := range askForEach[*proto.ClaimReply](ctx, a.Caller, claims, release) {
		if released.err != nil {
			return nil, released.err
		}
		unseenBy = append(unseenBy, released.reply.UnseenBy...)
	}
	slices.Sort(unseenBy)
	return &proto.WriteReply{Released: len(claims), UnseenBy: slices.Compact(unseenBy)}, nil
}

// ClaimsAt returns the claims of a session of this runtime that some paths name. named
// has the scopes of each path, and without any it stands for all paths.
//
// A path names the claims that overlap it and that take accepts, given all the scopes. It
// is an error if it names none. passedOver has the errors with which take refused others.
func ClaimsAt(ctx context.Context, caller Caller, session string, named [][]string,
	take func(*proto.Claim, []string) (bool, error),
) (claims []proto.Claim, passedOver []error, _ error) {
	everything := len(named) == 0
	if everything {
		named = [][]string{{"."}}
	}
	all, seen := slices.Concat(named...), map[string]bool{}
	if slices.Contains(all, "") {
		return nil, nil, proto.FieldErrorf(proto.InvalidRequest, "paths", `one is empty; give a path such as "src/api"`)
	}
	for _, scopes := range named {
		found, whyNot := false, error(proto.Errorf(proto.NotHeld, "session %s holds nothing at %s; `meshd ls` shows who holds what", session, some(scopes, joined)))
		for _, scope := range scopes {
			own, err := ownClaims(ctx, caller, proto.StateRequest{Session: session, Path: scope})
			if err != nil {
				return nil, nil, err
			}
			for _, c := range own {
				ok, err := take(&c, all)
				if err != nil {
					whyNot = err
				}
				switch {
				case seen[c.ID]:
				case ok:
					claims = append(claims, c)
				case err != nil:
					passedOver = append(passedOver, err)
				}
				found, seen[c.ID] = found || ok, true
			}
		}
		if !found && !everything {
			return nil, nil, whyNot
		}
	}
	return claims, passedOver, nil
}

// Within reports whether each of a claim's paths is one of scopes, or is below one.
func Within(c *proto.Claim, scopes []string) bool {
	spelling := func(scope string) string { return strings.ToLower(norm.NFC.String(path.Clean(scope))) }
	return !slices.ContainsFunc(c.Paths, func(held string) bool {
		return !slices.ContainsFunc(scopes, func(scope string) bool {
			return spelling(scope) == "." || strings.HasPrefix(spelling(held)+"/", spelling(scope)+"/")
		})
	})
}

func ownClaims(ctx context.Context, caller Caller, req proto.StateRequest) ([]proto.Claim, error) {
	return client.OwnClaims(ctx, func(ctx context.Context, req proto.StateRequest) (*proto.StateReply, error) {
		return ask[*proto.StateReply](ctx, caller, &req)
	}, req)
}
