// Package guard keeps commits and an agent's edits off the paths that another
// session holds, and keeps an agent's claims and messages for as long as it lives.
//
// It owns what the hooks do and remember, and how another worker's words are shown to
// a model. It knows no vendor's formats, and leaves to its caller what a failure should mean.
package guard

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/meshd/meshd/proto"
)

// AnswerTimeout is how long a sidecar has to answer a hook's read.
const AnswerTimeout = time.Second

// maxBlocked is the most files that a refusal names.
const maxBlocked = 20

// Mesh is what a guard needs of a sidecar's client.
type Mesh interface {
	Check(context.Context, proto.CheckRequest) (*proto.CheckReply, error)
	State(context.Context, proto.StateRequest) (*proto.StateReply, error)
	Claim(context.Context, proto.ClaimRequest) (*proto.ClaimReply, error)
	Renew(context.Context, proto.RenewRequest) (*proto.ClaimReply, error)
	Release(context.Context, proto.ReleaseRequest) (*proto.ClaimReply, error)
	Get(context.Context, proto.GetRequest) (*proto.GetReply, error)
	Touch(context.Context, proto.TouchRequest) (*proto.TouchReply, error)
	Sessions(context.Context, proto.SessionsRequest) (*proto.SessionsReply, error)
	SessionClose(context.Context, proto.SessionCloseRequest) (*proto.WriteReply, error)
	Refused(context.Context, proto.RefusedRequest) (*proto.RefusedReply, error)
	Pending(context.Context, proto.PendingRequest) (*proto.MessagesReply, error)
	Ack(context.Context, proto.AckRequest) (*proto.AckReply, error)
}

// Guard acts for one session.
type Guard struct {
	Mesh    Mesh
	Session string
	// Outer are the sessions of this runtime on whose behalf Session works, as
	// one of `meshd run` does. Their claims block nothing either.
	Outer []string
	Book  Book
	// Unsure is set once the sidecar has said why files that look free may be held elsewhere.
	Unsure string

	state atomic.Pointer[proto.StateReply]
	// statuses has the uncommitted files by repository, so that one hook asks git once.
	statuses map[string][]string
}

// Block is another session's claim, and the files that it covers.
type Block struct {
	Claim proto.Claim
	Files []string
	// Departed says that the holder's runtime takes no messages.
	Departed bool
}

// Departed reports whether a runtime has left or is forgotten. Its claims stand
// until they lapse, but nobody can write to their holders.
func Departed(state *proto.StateReply, runtime string) bool {
	return slices.ContainsFunc(state.Runtimes, func(r proto.Runtime) bool {
		return r.Name == runtime && (r.State == proto.StateLeft || r.State == proto.StateForgotten)
	})
}

// Blocks returns the claims of other sessions that cover files, which are
// relative to the checkout's root. After some files it stops, and reports that
// there may be more.
func (g *Guard) Blocks(ctx context.Context, files []string) (blocks []Block, more bool, err error) {
	blocked := 0
	for batch := range slices.Chunk(files, proto.MaxPaths) {
		holders, err := g.holders(ctx, batch)
		if err != nil {
			return blocks, false, err
		}
		if len(holders) == 0 {
			continue
		}
		// The answer does not say which files a claim covers, so ask for each.
		for _, file := range batch {
			if blocked == maxBlocked {
				return blocks, true, nil
			}
			if len(batch) > 1 {
				if holders, err = g.holders(ctx, []string{file}); err != nil {
					return blocks, false, err
				}
			}
			blocked += min(len(holders), 1)
			for _, holder := range holders {
				blocks = addBlock(blocks, g.block(holder), file)
			}
		}
	}
	return blocks, false, nil
}

// addBlock adds a file to the block of a claim, which may be new.
func addBlock(blocks []Block, block Block, file string) []Block {
	i := slices.IndexFunc(blocks, func(b Block) bool { return b.Claim.ID == block.Claim.ID })
	if i < 0 {
		i, blocks = len(blocks), append(blocks, block)
	}
	blocks[i].Files = append(blocks[i].Files, file)
	return blocks
}

func holds(c proto.Claim) bool { return c.State == proto.Held || c.State == proto.Contested }

// holders returns other sessions' claims on files. It leaves out those that only
// wait: they would refuse a new claim, but hold nothing.
func (g *Guard) holders(ctx context.Context, files []string) ([]proto.Claim, error) {
	_, others, unsure, err := g.conflicts(ctx, files)
	g.Unsure = cmp.Or(g.Unsure, unsure)
	return slices.DeleteFunc(others, func(c proto.Claim) bool { return !holds(c) }), err
}

// conflicts returns the claims that are held or wait for files: those of outer sessions, and the others.
func (g *Guard) conflicts(ctx context.Context, files []string) (outer, others []proto.Claim, unsure string, err error) {
	ctx, cancel := context.WithTimeout(ctx, AnswerTimeout)
	defer cancel()
	req := proto.CheckRequest{Session: g.Session}
	for _, file := range files {
		req.Paths = append(req.Paths, probe(file))
	}
	check, err := g.Mesh.Check(ctx, req)
	if err != nil {
		return nil, nil, "", err
	}
	for _, c := range check.Conflicts {
		if !holds(c) && c.State != proto.Waiting {
			continue
		}
		state, err := g.members(ctx)
		if err != nil {
			return nil, nil, "", err
		}
		if c.Runtime == state.Runtime && slices.Contains(g.Outer, c.Session) {
			outer = append(outer, c)
		} else {
			others = append(others, c)
		}
	}
	return outer, others, check.Unsure, nil
}

// members returns the sidecar's state, which is read once, when the first claim is in the way.
func (g *Guard) members(ctx context.Context) (*proto.StateReply, error) {
	if state := g.state.Load(); state != nil {
		return state, nil
	}
	state, err := g.Mesh.State(ctx, proto.StateRequest{Session: g.Session, Limit: 1})
	g.state.Store(state)
	return state, err
}

// block returns the block of a claim that [Guard.conflicts] has returned, with no files yet.
func (g *Guard) block(c proto.Claim) Block {
	state := g.state.Load()
	return Block{Claim: c, Departed: state != nil && Departed(state, c.Runtime)}
}

// standIn takes the place of a letter that a scope cannot have, or would read
// as a wildcard. Any wildcard matches it, and no name that people use has it.
const standIn = string(unicode.ReplacementChar)

// scope returns a valid scope for any name that a file can have. It lies below
// the same directories, so one odd name never fails the check of a whole commit.
func scope(file string) string {
	file = strings.Map(func(r rune) rune {
		if unicode.IsControl(r) || r == '*' || r == '?' {
			return unicode.ReplacementChar
		}
		return r // a byte that is not UTF-8 arrives replaced
	}, file)
	if trimmed := trim(file); len(trimmed) > 1 && trimmed[1] == ':' {
		file = strings.Replace(file, ":", standIn, 1) // not a drive
	}
	const room = proto.MaxPathBytes - 32 // for the stand-ins that follow
	segments := strings.Split(strings.ReplaceAll(file, `\`, "/"), "/")
	for i, segment := range segments {
		if bare := trim(segment); bare == "" || bare == "." || bare == ".." {
			segments[i] = standIn
		}
	}
	if file = strings.Join(segments, "/"); len(file) > room {
		file = strings.ToValidUTF8(file[:room], "") + standIn
	}
	return file
}

// probe returns a scope that overlaps just the claims that cover file. A name
// without an extension might be a directory, so "Makefile" overlaps "**/*.md";
// a file below it is covered by whatever covers the name, and not by that.
func probe(file string) string {
	name := scope(file)
	base := trim(path.Base(name))
	if dot := strings.LastIndexByte(base, '.'); dot > 0 && dot < len(base)-1 {
		return name
	}
	return name + "/" + standIn + "." + standIn
}

// trim drops what a sidecar drops from the ends of a scope.
func trim(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' })
}
