//go:build linux

package powerloss

import (
	"bufio"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// traced are the system calls that the disk knows. If the sidecar changed a file with
// another, the disk would end up unlike the real directory, and that fails the test.
const traced = "openat,mkdirat,unlinkat,?renameat,renameat2,write,writev,pwrite64,ftruncate,?truncate,fsync,fdatasync"

// straceCommand is a script that runs a program under strace. With -D the program
// keeps the script's process id, and -y names the file behind each descriptor.
func straceCommand(trace, program string) string {
	quote := func(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }
	return fmt.Sprintf("#!/bin/sh\nexec strace -D -f --seccomp-bpf -qq -y -s %d -e signal=SIGSTOP -e trace=%s -A -o %s %s \"$@\"\n",
		maxLine/8, quote(traced), quote(trace), quote(program))
}

const maxLine = 128 << 20

// call is a system call that succeeded.
type call struct {
	name   string
	args   []argument
	result argument
	// began and ended are lines of the trace. Other threads' calls may lie between them.
	began, ended int
}

// argument has the text of a number or of flags, and the bytes of its strings or
// the path of its descriptor.
type argument struct{ text, data string }

func (a argument) number() int {
	n, _ := strconv.Atoi(a.text) // AT_FDCWD is no descriptor that the disk knows.
	return n
}

func (a argument) has(flag string) bool { return strings.Contains(a.text, flag) }

// readTrace returns the calls in the order in which they ended.
func readTrace(path string) ([]call, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()

	type begun struct {
		text string
		line int
	}
	var calls []call
	unfinished := map[string]begun{}
	lines := bufio.NewScanner(file)
	lines.Buffer(nil, maxLine)
	for n := 1; lines.Scan(); n++ {
		thread, text, _ := strings.Cut(lines.Text(), " ")
		text, began := strings.TrimLeft(text, " "), n
		if first, cut := strings.CutSuffix(text, " <unfinished ...>"); cut {
			unfinished[thread] = begun{first, n}
			continue
		}
		if strings.HasPrefix(text, "<... ") {
			_, rest, _ := strings.Cut(text, " resumed>")
			text, began = unfinished[thread].text+rest, unfinished[thread].line
		}
		if c, succeeded := parseCall(text); succeeded {
			c.began, c.ended = began, n
			calls = append(calls, c)
		}
	}
	return calls, lines.Err()
}

// parseCall reads a line such as `write(8</data/format>, "2\n", 2) = 2`.
func parseCall(text string) (c call, succeeded bool) {
	c.name, text, _ = strings.Cut(text, "(")
	for more := true; more; {
		var a argument
		a, text = parseArgument(text)
		c.args = append(c.args, a)
		text, more = strings.CutPrefix(text, ", ")
	}
	_, text, _ = strings.Cut(text, "= ")
	c.result, _ = parseArgument(text)
	return c, text != "" && text[0] >= '0' && text[0] <= '9'
}

// parseArgument joins the strings of a list, which gives the bytes of a writev.
func parseArgument(text string) (_ argument, rest string) {
	var plain, data []byte
	for depth := 0; text != ""; {
		next := text[0]
		if depth == 0 && (next == ',' || next == ')') {
			break
		}
		switch text = text[1:]; next {
		case '"':
			data, text = unescape(data, text, '"')
		case '<':
			data, text = unescape(data, text, '>')
		case '[', '(':
			depth++
		case ']', ')':
			depth--
		default:
			plain = append(plain, next)
		}
	}
	// A descriptor whose file was removed is followed by "(deleted)".
	return argument{strings.TrimSuffix(string(plain), "deleted"), string(data)}, text
}

// unescape appends a C string, up to its closing character.
func unescape(data []byte, text string, closing byte) (_ []byte, rest string) {
	for i := 0; i < len(text); i++ {
		next := text[i]
		if next == closing {
			return data, text[i+1:]
		}
		if next == '\\' && i+1 < len(text) {
			digits := 0
			for next = 0; digits < 3 && i+1 < len(text) && text[i+1] >= '0' && text[i+1] <= '7'; digits++ {
				i++
				next = next<<3 | (text[i] - '0')
			}
			if digits == 0 {
				i++
				if next = text[i]; strings.IndexByte("fnrtv", next) >= 0 {
					next = "\f\n\r\t\v"[strings.IndexByte("fnrtv", next)]
				}
			}
		}
		data = append(data, next)
	}
	return data, ""
}
