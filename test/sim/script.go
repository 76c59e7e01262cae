package sim

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

// breath is the time that passes after each command, for its effects to show.
const breath = 300 * time.Millisecond

var idPattern = regexp.MustCompile(`\b[cm]-[0-9a-f]{12,}`)

// playScript runs a script, and returns it with the output of each command in the
// place of what was there. Every check of a random run applies to it too.
//
// A line is a comment (#), a command, or output (indented). Commands that are
// joined by " & " happen at the same moment. Claims and messages are called c1,
// m1 and so on, in the order in which they first appear.
func playScript(text string) (string, *failedCheck) {
	s := &script{world: newWorld(0), names: map[string]string{}, ids: map[string]string{}, backups: map[*host]*disk{}}
	s.steady, s.encode, s.story = true, true, &story{detail: tellOutcomes}
	var out strings.Builder
	violation := s.firstViolation(func() {
		for line := range strings.Lines(text) {
			if strings.HasPrefix(line, " ") {
				continue
			}
			out.WriteString(line)
			if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
				continue
			}
			s.commands = strings.Split(line, " & ")
			s.line++
			for _, text := range s.commands {
				s.obey(s.parse(text))
			}
			s.run(breath)
			for _, told := range s.story.lines {
				fmt.Fprintf(&out, "    %s\n", idPattern.ReplaceAllStringFunc(told, s.name))
			}
			s.story.lines = nil
		}
		s.checkNoneVanished()
	})
	return out.String(), violation
}

type script struct {
	*world
	// line counts the lines of commands, and commands are those of the last.
	line     int
	commands []string
	// names maps ids to what the script calls them, and ids maps back.
	names, ids map[string]string
	backups    map[*host]*disk
	// eligible holds the labels of the hosts that start with --voter.
	eligible []string
}

// command is a verb, its arguments, and its options, written as key=value.
type command struct {
	verb    string
	args    []string
	options map[string]string
}

func (s *script) parse(text string) command {
	words := strings.Fields(text)
	c := command{verb: words[0], options: map[string]string{}}
	for _, word := range words[1:] {
		if key, value, found := strings.Cut(word, "="); found {
			c.options[key] = value
		} else {
			c.args = append(c.args, word)
		}
	}
	return c
}

func (s *script) name(id string) string {
	for n := 1; s.names[id] == ""; n++ {
		if name := id[:1] + strconv.Itoa(n); s.ids[name] == "" {
			s.names[id], s.ids[name] = name, id
		}
	}
	return s.names[id]
}

func (s *script) host(label string) *host {
	at := slices.IndexFunc(s.hosts, func(h *host) bool { return h.label == label })
	if at < 0 {
		s.fail("the script", "there is no host %q", label)
	}
	return s.hosts[at]
}

func (s *script) duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	if err != nil {
		s.fail("the script", "%v", err)
	}
	return d
}

func (s *script) number(text string) int {
	n, err := strconv.Atoi(text)
	if err != nil {
		s.fail("the script", "%v", err)
	}
	return n
}

func (s *script) obey(c command) {
	switch c.verb {
	case "mesh", "line":
		s.found(c.args, c.verb == "mesh")
	case "checkpoints":
		s.tuning.CheckpointEvents = s.number(c.options["every"])
	case "retain":
		s.tuning.Retention = s.duration(c.args[0])
	case "eligible":
		s.eligible = c.args
	case "longest-lock":
		s.tuning.Voting.MaxTTL = s.duration(c.args[0])
	case "hub":
		s.linkKind = proto.LinkHub
	case "wait":
		s.run(s.duration(c.args[0]) - breath)
	case "agree":
		if what := s.disagreement(); what != "" {
			s.story.lines = append(s.story.lines, "no: "+what)
		} else {
			s.story.lines = append(s.story.lines, "yes")
		}
	case "trace":
		s.story.traces = !slices.Contains(c.args, "off")
	case "join", "start":
		if c.verb == "join" || !slices.ContainsFunc(s.hosts, func(h *host) bool { return h.label == c.args[0] }) {
			s.newcomer(c)
		}
		if c.options["ephemeral"] == "no" {
			s.host(c.args[0]).ephemeral = false
		}
		s.host(c.args[0]).eligible = slices.Contains(s.eligible, c.args[0])
		s.start(s.host(c.args[0]))
	case "link", "cut", "slow", "drop":
		from := s.host(c.args[0])
		for _, label := range c.args[1:] {
			s.rewire(s.connect(from, s.host(label)), from, c)
		}
	default:
		label, session, _ := strings.Cut(c.args[0], "/")
		if h := s.host(label); !s.befall(h, session, c) {
			s.request(h, s.body(session, c), c)
		}
	}
}

// found starts the first runtimes, linked each to each or in a line.
func (s *script) found(names []string, full bool) {
	for i, name := range names {
		h := s.addHost(name, name, "")
		h.eligible = slices.Contains(s.eligible, name)
		for j, other := range names[:i] {
			if full || j == i-1 {
				h.inviter = other
				s.connect(h, s.host(other))
			}
		}
		s.start(h)
	}
	// Until the start's grace is over, nobody counts as away.
	s.run(proto.AwayAfter)
}

// newcomer makes a host, and wires it to its inviter if it has one.
func (s *script) newcomer(c command) {
	h := s.addHost(c.args[0], strings.TrimRight(c.args[0], "0123456789"), c.options["via"])
	h.ephemeral = c.options["ephemeral"] == "yes"
	if h.inviter != "" {
		inviter := s.host(h.inviter)
		h.inviter = inviter.name
		s.connect(h, inviter)
	}
}

// frameKinds are what the drop command can take off a wire.
var frameKinds = map[string]func(*proto.Frame) bool{
	"":        func(*proto.Frame) bool { return true },
	"entries": func(f *proto.Frame) bool { return f.Run != nil },
	"beats":   func(f *proto.Frame) bool { return len(f.Beats) > 0 },
	"acks": func(f *proto.Frame) bool {
		return slices.ContainsFunc(f.Beats, func(b *proto.Beat) bool { return b.To != "" })
	},
}

// rewire does to one of a host's wires what a command says.
func (s *script) rewire(x *wire, from *host, c command) {
	switch c.verb {
	case "link":
		x.cut = [2]bool{}
		clear(x.drops[:])
	case "cut":
		x.cut = [2]bool{true, true}
		s.closeEnd(x, 0, false)
		s.closeEnd(x, 1, false)
	case "slow":
		x.latency, x.rate = s.duration(cmp.Or(c.options["latency"], "1ms")), s.number(cmp.Or(c.options["rate"], "0"))
	case "drop":
		kind := frameKinds[c.options["only"]]
		if kind == nil {
			s.fail("the script", "there are no frames called %q", c.options["only"])
		}
		x.drops[slices.Index(x.hosts[:], from)] = kind
	}
}

// befall does to a host what a command says, and reports whether it is such a command.
func (s *script) befall(h *host, session string, c command) bool {
	switch c.verb {
	case "kill":
		s.kill(h)
	case "destroy":
		s.retire(h)
	case "sleep":
		s.sleep(h, s.duration(c.args[1]), true)
	case "pause", "resume":
		s.pause(h, c.verb == "pause")
	case "clock":
		s.setSkew(h, s.duration(c.args[1]))
	case "disk":
		h.disk.failing, h.disk.delay = c.options["fails"], s.duration(cmp.Or(c.options["takes"], "0s"))
	case "trim":
		h.disk.trim()
	case "power-cut":
		s.powerCut(h, s.number(c.options["loses"]))
	case "damage":
		s.kill(h)
		s.cutBack(h, c.args[1], 0)
	case "backup":
		s.backups[h] = h.disk.clone()
	case "restore":
		s.restore(h, s.backups[h])
	case "copy":
		s.start(s.copyHost(h, c.args[1]))
	case "deaf", "listening":
		h.deaf[session] = c.verb == "deaf"
	default:
		return false
	}
	return true
}

func (s *script) body(session string, c command) proto.Request {
	require := proto.Require(c.options["require"])
	var ttl *proto.Duration
	if text, given := c.options["ttl"]; given {
		ttl = new(proto.Duration(s.duration(text)))
	}
	switch args := c.args[1:]; c.verb {
	case "claim":
		req := &proto.ClaimRequest{Session: session, Paths: args, Mode: proto.Mode(c.options["mode"]), TTL: ttl, Require: require, RequestID: c.options["id"]}
		req.Slots = s.number(cmp.Or(c.options["slots"], "0"))
		if text, given := c.options["wait"]; given {
			req.Wait = proto.Duration(s.duration(text))
		}
		return req
	case "renew":
		return &proto.RenewRequest{Claim: s.ids[args[0]], TTL: ttl, Require: require}
	case "release":
		return &proto.ReleaseRequest{Claim: s.ids[args[0]], Require: require, Session: c.options["by"], Force: c.options["by"] != ""}
	case "cancel":
		return &proto.ReleaseRequest{Session: session, RequestID: c.options["id"], IfWaiting: true}
	case "handover":
		req := &proto.HandoverRequest{Claim: s.ids[args[0]], Require: require, Cancel: len(args) == 1, To: strings.Join(args[1:], "")}
		if text, given := c.options["for"]; given {
			req.For = new(proto.Duration(s.duration(text)))
		}
		return req
	case "accept":
		return &proto.AcceptRequest{Claim: s.ids[args[0]], Session: session, TTL: ttl, Require: require}
	case "break":
		return &proto.BreakRequest{Claim: s.ids[args[0]], Session: session, Reason: "why", Now: slices.Contains(args, "now")}
	case "get":
		return &proto.GetRequest{Claim: s.ids[args[0]]}
	case "state":
		return &proto.StateRequest{}
	case "doctor":
		return &proto.DoctorRequest{}
	case "leave":
		return &proto.LeaveRequest{}
	case "forget":
		return &proto.ForgetRequest{Runtime: args[0]}
	case "voters":
		return &proto.VotersRequest{}
	case "set-voters":
		req := &proto.VotersSetRequest{Voters: args}
		if scopes, given := c.options["protect"]; given {
			req.Protect = append(proto.Strings{}, strings.Fields(strings.ReplaceAll(scopes, ",", " "))...)
		}
		return req
	case "force-voters":
		return &proto.VotersForceRequest{Lost: strings.Split(c.options["lost"], ",")}
	case "touch":
		return &proto.TouchRequest{Session: session}
	case "open":
		return &proto.SessionOpenRequest{Session: session, Delivery: proto.Delivery(c.options["delivery"])}
	case "close":
		return &proto.SessionCloseRequest{Session: session}
	case "send":
		return &proto.SendRequest{Session: session, To: args[0], Body: strings.Join(args[1:], " "), Require: require, RequestID: c.options["id"]}
	case "pending":
		return &proto.PendingRequest{Session: session}
	case "sent":
		return &proto.SentRequest{Session: session}
	case "flush":
		return &proto.FlushRequest{Session: session}
	case "ack":
		return &proto.AckRequest{Session: session, IDs: []string{s.ids[args[0]]}}
	}
	s.fail("the script", "there is no command %q", c.verb)
	return nil
}

// request asks, and tells the reply whenever it comes. One that does not stand
// directly below its command says whose it is.
func (s *script) request(h *host, body proto.Request, c command) {
	if h.process == nil {
		s.fail("the script", "%s is not running", h.label)
	}
	line := s.line
	s.ask(h.process, body, func(reply node.Reply) {
		whose := when(s.line != line || len(s.commands) > 1, c.verb+" "+c.args[0]+": ")
		for _, text := range describeReply(reply) {
			s.story.lines = append(s.story.lines, whose+text)
		}
	})
}
