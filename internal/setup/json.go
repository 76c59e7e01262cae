package setup

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/meshd/meshd/internal/hosts"
)

// entries are meshd's values in a JSON file. All else in it keeps its bytes.
type entries []hosts.Entry

// document is a JSON file, and how it is laid out.
type document struct {
	root hujson.Value
	bom  string
	// newline and indent are empty in a file that is all on one line.
	newline, indent string
}

func parse(text string) (*document, error) {
	body := strings.TrimPrefix(text, bom)
	d := &document{bom: text[:len(text)-len(body)], newline: withLineEndsOf(body, "\n"), indent: "  "}
	if strings.TrimSpace(body) == "" {
		body = "{}" + d.newline
	}
	if first := regexp.MustCompile(`\n([ \t]*)"`).FindStringSubmatch(body); first != nil {
		d.indent = first[1]
	} else if strings.Contains(body, `"`) {
		d.newline, d.indent = "", ""
	}
	var err error
	if d.root, err = hujson.Parse([]byte(body)); err != nil {
		return nil, fmt.Errorf("it is not JSON (%w); correct it and try again", err)
	}
	if d.root.Value.Kind() != '{' {
		return nil, errors.New("it is not a JSON object; correct it and try again")
	}
	return d, nil
}

func (d *document) text() string { return d.bom + string(d.root.Pack()) }

// find returns the value that the names lead to, or nil. Of two with one name, the last counts.
func find(v *hujson.Value, names ...string) *hujson.Value {
	for _, name := range names {
		i := memberIndex(v, name)
		if i < 0 {
			return nil
		}
		v = &v.Value.(*hujson.Object).Members[i].Value
	}
	return v
}

func memberIndex(v *hujson.Value, name string) int {
	if object, ok := v.Value.(*hujson.Object); ok {
		for i, member := range slices.Backward(object.Members) {
			if member.Name.Value.(hujson.Literal).String() == name {
				return i
			}
		}
	}
	return -1
}

// item is a member or an element. Its space and comments are before first, and after last.
type item struct{ first, last *hujson.Value }

// items returns what an object or a list holds, and the space before its closing bracket.
func items(v *hujson.Value) (list []item, closing *hujson.Extra) {
	switch c := v.Value.(type) {
	case *hujson.Object:
		for i := range c.Members {
			list = append(list, item{&c.Members[i].Name, &c.Members[i].Value})
		}
		return list, &c.AfterExtra
	case *hujson.Array:
		for i := range c.Elements {
			list = append(list, item{&c.Elements[i], &c.Elements[i]})
		}
		return list, &c.AfterExtra
	}
	return nil, nil
}

// splitSpace parts comments from the space after them. A line comment keeps its line end in space.
func splitSpace(extra hujson.Extra) (comments, space string) {
	comments = strings.TrimRight(string(extra), " \t\r\n")
	return comments, string(extra[len(comments):])
}

func (d *document) lineAt(depth int) string { return d.newline + strings.Repeat(d.indent, depth) }

// format lays out a value that is depth levels down.
func (d *document) format(raw json.RawMessage, depth int) hujson.ValueTrimmed {
	if d.newline != "" {
		var out bytes.Buffer
		_ = json.Indent(&out, raw, strings.Repeat(d.indent, depth), d.indent) // It comes from an encoder.
		raw = bytes.ReplaceAll(out.Bytes(), []byte("\n"), []byte(d.newline))
	}
	value, _ := hujson.Parse(raw)
	return value.Value
}

// push adds a value, depth levels down, to the end of a list or under name to an object.
func (d *document) push(to *hujson.Value, name string, raw json.RawMessage, depth int) {
	old, closing := items(to)
	value := hujson.Value{Value: d.format(raw, depth)}
	if len(old) > 0 && old[len(old)-1].last.AfterExtra != nil {
		value.AfterExtra = hujson.Extra{} // a trailing comma
	}
	comments, space := splitSpace(*closing)
	before := hujson.Extra(comments + d.lineAt(depth))
	if comments != "" && d.newline == "" {
		before = hujson.Extra(comments + space)
	}
	if len(old) == 0 {
		space = d.lineAt(depth - 1)
	}
	*closing = hujson.Extra(space)
	switch c := to.Value.(type) {
	case *hujson.Object:
		value.BeforeExtra = hujson.Extra(" "[:min(1, len(d.newline))])
		c.Members = append(c.Members, hujson.ObjectMember{Name: hujson.Value{BeforeExtra: before, Value: hujson.String(name)}, Value: value})
	case *hujson.Array:
		value.BeforeExtra = before
		c.Elements = append(c.Elements, value)
	}
}

// drop undoes [document.push] for item i. The comments before it stay.
func drop(from *hujson.Value, i int) {
	list, next := items(from)
	switch {
	case i+1 < len(list):
		next = &list[i+1].first.BeforeExtra
	case i > 0 && list[i].last.AfterExtra == nil:
		// No comma trails, so none may after the new last item.
		list[i].first.BeforeExtra = slices.Concat(list[i-1].last.AfterExtra, list[i].first.BeforeExtra)
		list[i-1].last.AfterExtra = nil
	case i > 0:
		list[i-1].last.AfterExtra = append(hujson.Extra{}, list[i-1].last.AfterExtra...) // The comma goes on trailing.
	}
	comments, space := splitSpace(list[i].first.BeforeExtra)
	if comments != "" && !bytes.HasPrefix(bytes.TrimLeft(*next, " \t\r"), []byte("\n")) {
		comments += space
	}
	if *next = slices.Concat([]byte(comments), *next); len(list) == 1 && len(bytes.TrimSpace(*next)) == 0 {
		*next = nil
	}
	switch c := from.Value.(type) {
	case *hujson.Object:
		c.Members = slices.Delete(c.Members, i, i+1)
	case *hujson.Array:
		c.Elements = slices.Delete(c.Elements, i, i+1)
	}
}

// ensure returns the value at the names, having added empty for it if there was none.
func (d *document) ensure(names []string, empty string) (*hujson.Value, error) {
	if len(names) == 0 {
		return &d.root, nil
	}
	parent, err := d.ensure(names[:len(names)-1], "{}")
	if err != nil {
		return nil, err
	}
	name := names[len(names)-1]
	if find(parent, name) == nil {
		d.push(parent, name, json.RawMessage(empty), len(names))
	}
	v := find(parent, name)
	if v.Value.Kind() == 'n' {
		v.Value = d.format(json.RawMessage(empty), len(names))
	}
	if kind := map[byte]string{'{': "an object", '[': "a list"}[empty[0]]; kind != "" && byte(v.Value.Kind()) != empty[0] {
		return nil, fmt.Errorf("its %s is not %s; correct it and try again", strings.Join(names, "."), kind)
	}
	return v, nil
}

func plain(v hujson.Value) json.RawMessage {
	v = v.Clone()
	v.Minimize()
	return v.Pack()
}

func equal(v *hujson.Value, raw json.RawMessage) bool {
	var have, want any
	return json.Unmarshal(plain(*v), &have) == nil && json.Unmarshal(raw, &want) == nil && reflect.DeepEqual(have, want)
}

func isHook(v *hujson.Value) bool {
	command := find(v, "command")
	return command != nil && command.Value.Kind() == '"' && hosts.IsHook(command.Value.(hujson.Literal).String())
}

// dropHooks takes meshd's hooks out of a list of hooks or of groups of them, and counts them.
func dropHooks(list *hujson.Value) (dropped int) {
	if list == nil {
		return 0
	}
	all, _ := items(list)
	for i, it := range slices.Backward(all) {
		group := find(it.last, "hooks")
		if n := dropHooks(group); n > 0 {
			if dropped += n; isEmpty(group) {
				drop(list, i)
			}
		} else if isHook(it.last) {
			dropped++
			drop(list, i)
		}
	}
	return dropped
}

func isEmpty(v *hujson.Value) bool {
	list, closing := items(v)
	return closing != nil && len(list) == 0 && len(bytes.TrimSpace(*closing)) == 0
}

func (es entries) add(text string) (string, error) {
	d, err := parse(text)
	if err != nil {
		return "", err
	}
	for _, e := range es {
		switch e.Kind {
		case hosts.Hook:
			err = d.addHook(e)
		case hosts.Server:
			err = d.addServer(e)
		case hosts.Default:
			_, err = d.ensure(e.At, string(e.Value))
		}
		if err != nil {
			return "", err
		}
	}
	return d.text(), nil
}

func (d *document) addHook(e hosts.Entry) error {
	list, err := d.ensure(e.At, "[]")
	if err != nil {
		return err
	}
	without := list.Clone()
	all, _ := items(list)
	if dropHooks(&without) == 1 && slices.ContainsFunc(all, func(it item) bool { return equal(it.last, e.Value) }) {
		return nil
	}
	*list = without
	d.push(list, "", e.Value, len(e.At)+1)
	return nil
}

// addServer keeps the members that the user or the host has added, such as env.
func (d *document) addServer(e hosts.Entry) error {
	server, err := d.ensure(e.At, "{}")
	if err != nil {
		return err
	}
	ours, _ := hujson.Parse(e.Value) // It comes from an encoder.
	members, _ := items(&ours)
	for _, member := range members {
		name, raw := member.first.Value.(hujson.Literal).String(), plain(*member.last)
		if v := find(server, name); v == nil {
			d.push(server, name, raw, len(e.At)+1)
		} else if !equal(v, raw) {
			v.Value = d.format(raw, len(e.At)+1)
		}
	}
	return nil
}

func (es entries) in(text string) bool {
	d, err := parse(text)
	return err == nil && !slices.ContainsFunc(es, func(e hosts.Entry) bool {
		v := find(&d.root, e.At...)
		return v == nil || e.Kind == hosts.Hook && dropHooks(v) == 0
	})
}

func (es entries) remove(text, before string) (string, error) {
	if !strings.Contains(text, "meshd") {
		return text, nil
	}
	d, err := parse(text)
	if err != nil {
		return "", err
	}
	old, err := parse(cmp.Or(before, "{}"))
	if err != nil {
		return "", err
	}
	for _, e := range slices.Backward(es) {
		v, was := find(&d.root, e.At...), find(&old.root, e.At...)
		switch {
		case v == nil, e.Kind == hosts.Hook && dropHooks(v) == 0:
			continue
		case e.Kind == hosts.Server && was != nil:
			v.Value = was.Value
		case e.Kind == hosts.Server:
			v.Value = new(hujson.Object)
		case e.Kind == hosts.Default && was == nil:
			// What else the user has put in the file may need it.
			if rest, _ := items(&d.root); len(rest) == 1 {
				v.Value = new(hujson.Object)
			}
		}
		d.prune(e.At, old)
	}
	return d.text(), nil
}

// prune removes the empty objects and lists along names, or gives them the form that they had in old.
func (d *document) prune(names []string, old *document) {
	for n := len(names); n > 0 && isEmpty(find(&d.root, names[:n]...)); n-- {
		parent := find(&d.root, names[:n-1]...)
		if was := find(&old.root, names[:n]...); was == nil {
			drop(parent, memberIndex(parent, names[n-1]))
		} else if isEmpty(was) || was.Value.Kind() == 'n' {
			find(parent, names[n-1]).Value = was.Value
		}
	}
}
