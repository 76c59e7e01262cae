package main

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// shell is an interactive shell on a pseudo-terminal, with a sidecar.
type shell struct {
	t        *testing.T
	keyboard *os.File
	screen   []byte
}

func startShell(t *testing.T) *shell {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	must(err)
	s := &shell{t: t, keyboard: os.NewFile(uintptr(fd), "ptmx")}
	must(unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	must(err)
	tty, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(err)

	sh := exec.Command("sh", "-i")
	sh.Dir = t.TempDir()
	sh.Env = append(isolated(sh.Dir), "PATH="+os.Getenv("PATH"), "PS1=prompt>", "TERM=dumb")
	sh.Stdin, sh.Stdout, sh.Stderr = tty, tty, tty
	sh.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	must(sh.Start())
	must(tty.Close())
	t.Cleanup(func() {
		killSidecars(sh.Dir)
		_ = s.keyboard.Close()
		_ = sh.Process.Kill()
		_ = sh.Wait()
	})
	s.press("", "prompt>")
	s.press("meshd serve --detach\n", "answers at.*prompt>")
	return s
}

// press types keys, and returns what the screen shows up to a match of pattern.
func (s *shell) press(keys, pattern string) string {
	s.t.Helper()
	_ = s.keyboard.SetDeadline(time.Now().Add(scriptDeadline))
	_, err := s.keyboard.WriteString(keys)
	for wanted, buffer := regexp.MustCompile("(?s)"+pattern), make([]byte, 4096); err == nil; {
		if match := wanted.FindIndex(s.screen); match != nil {
			shown := string(s.screen[:match[1]])
			s.screen = s.screen[match[1]:]
			return shown
		}
		var n int
		n, err = s.keyboard.Read(buffer)
		s.screen = append(s.screen, buffer[:n]...)
	}
	s.t.Fatalf("after %q, no %q (%v) in:\n%s", keys, pattern, err, s.screen)
	return ""
}

const echoer = `sh -c 'echo up$((1+1)); while read line; do echo "<$line>"; done'`

func TestRunSharesTheTerminalWithJobControl(t *testing.T) {
	t.Parallel()
	s := startShell(t)
	s.press("meshd run p -- "+echoer+"\n", "up2")
	s.press("one\n", "<one>")
	s.press("\x1a", "suspended run.*prompt>")
	s.press("meshd ls\n", "held.*prompt>")
	s.press("fg\ntwo\n", "<two>")
	s.press("\x03", "prompt>")
	s.press("echo status $?; meshd ls\n", "status 130.*No claims.*prompt>")

	// In a pipeline the command gets the terminal once it reads.
	s.press("meshd run p -- "+echoer+" | cat\n", "up2")
	s.press("three\n", "<three>")
	s.press("\x04", "prompt>")
}

func TestCtrlCEndsTheScriptAroundARun(t *testing.T) {
	t.Parallel()
	s := startShell(t)
	s.press(`sh -c 'meshd run p -- sh -c "echo up$((1+1)); exec sleep 60"; echo next$((1+1))'`+"\n", "up2")
	if shown := s.press("\x03", "prompt>"); regexp.MustCompile("next2").MatchString(shown) {
		t.Errorf("the script went on:\n%s", shown)
	}
}

func TestACommandSuspendedPastItsLeaseNeverRunsAgain(t *testing.T) {
	t.Parallel()
	s := startShell(t)
	s.press(`meshd run --ttl 4s p -- sh -c 'trap "echo ran$((1+2))" CONT TERM; echo up$((1+1)); read line'`+"\n", "up2")
	s.press("\x1a", "prompt>")
	s.press("meshd claim --wait 20s p\n", "Claimed.*prompt>")
	if shown := s.press("fg; echo status $?\n", "stopped the command.*status 10"); regexp.MustCompile("ran3").MatchString(shown) {
		t.Errorf("the command ran:\n%s", shown)
	}
}

func TestCtrlCKeepsTheClaimForAToolThatGoesOnAndASecondKillsIt(t *testing.T) {
	t.Parallel()
	s := startShell(t)
	// A script's background commands ignore Ctrl-C.
	s.press(`meshd run --linger 1h p -- sh -c '(echo up$((1+1)); exec sleep 60) & wait'`+"\n", "up2")
	s.press("\x03", "the claim is kept until they end.*Ctrl-C kills them")
	s.press("\x03", "prompt>")
	s.press("echo status $?; meshd ls\n", "status 130.*No claims.*prompt>")
}
