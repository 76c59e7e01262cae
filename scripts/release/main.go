// Release builds meshd's archives and their checksums. Run it in the checkout:
//
//	go run ./scripts/release [-version v1.2.3] [-target linux/amd64] [-out dist]
//
// The same sources, version and Go release give the same bytes on any machine.
// It publishes nothing.
package main

import (
	"cmp"
	"crypto/sha256"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var allTargets = []string{"darwin/amd64", "darwin/arm64", "linux/amd64", "linux/arm64", "windows/amd64"}

// validVersion is safe in a file's name and among the linker's flags.
var validVersion = regexp.MustCompile(`^[0-9A-Za-z][0-9A-Za-z.+-]*$`)

func main() {
	version := flag.String("version", "", "the `version` to link in (default: what git describe says)")
	targets := flag.String("target", strings.Join(allTargets, ","), "the `targets` to build, with commas between")
	out := flag.String("out", "", "the `directory` to write to (default: dist in the checkout)")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := release(*version, strings.Split(*targets, ","), *out); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func release(version string, targets []string, out string) error {
	for _, target := range targets {
		if !slices.Contains(allTargets, target) {
			return fmt.Errorf("%q is not a target; choose among %s", target, strings.Join(allTargets, ", "))
		}
	}
	root, err := output(exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/meshd/meshd"))
	if err != nil {
		return fmt.Errorf("%w; run this in meshd's checkout", err)
	}
	if version == "" {
		if version, err = output(exec.Command("git", "-C", root, "describe", "--tags", "--always", "--dirty")); err != nil {
			return fmt.Errorf("%w; give -version", err)
		}
	}
	if !validVersion.MatchString(version) {
		return fmt.Errorf("%q is not a version; give -version one such as v1.2.3", version)
	}
	docs, err := readDocs(root)
	if err != nil {
		return err
	}
	out = cmp.Or(out, filepath.Join(root, "dist"))
	if err := os.MkdirAll(out, 0o755); err != nil {
		return err
	}

	var sums []byte
	for _, target := range targets {
		goos, goarch, _ := strings.Cut(target, "/")
		program, err := compile(root, version, goos, goarch)
		if err != nil {
			return err
		}
		name, archive, err := pack(fmt.Sprintf("meshd_%s_%s_%s", version, goos, goarch), goos, append([]file{program}, docs...))
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(out, name), archive, 0o644); err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(archive), name)
		fmt.Println(filepath.Join(out, name))
	}
	return os.WriteFile(filepath.Join(out, "SHA256SUMS"), sums, 0o644)
}

func compile(root, version, goos, goarch string) (file, error) {
	scratch, err := os.MkdirTemp("", "meshd-release-")
	if err != nil {
		return file{}, err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	name := "meshd"
	if goos == "windows" {
		name += ".exe"
	}
	path := filepath.Join(scratch, name)
	// Without git's stamp, a source archive builds to the same bytes as a clone.
	// The linker drops debugging information, and not making it saves a fifth of the compiler's time.
	cmd := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-gcflags=all=-dwarf=false",
		"-ldflags=-s -w -X main.version="+version, "-o", path, "./cmd/meshd")
	cmd.Dir = root
	// An empty GOFLAGS would let the one from `go env -w` through.
	cmd.Env = append(os.Environ(), "GOFLAGS=-mod=readonly", "GOWORK=off", "CGO_ENABLED=0", "GOOS="+goos, "GOARCH="+goarch, "GOAMD64=v1", "GOARM64=v8.0")
	if _, err := output(cmd); err != nil {
		return file{}, err
	}
	data, err := os.ReadFile(path)
	return file{name: name, mode: 0o755, data: data}, err
}

func readDocs(root string) (docs []file, _ error) {
	for _, pattern := range []string{"README.md", "LICENSE*", "docs/*.md", "docs/*.png"} {
		names, err := fs.Glob(os.DirFS(root), pattern)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			data, err := os.ReadFile(filepath.Join(root, name))
			if err != nil {
				return nil, err
			}
			docs = append(docs, file{name: name, mode: 0o644, data: data})
		}
	}
	return docs, nil
}

func output(cmd *exec.Cmd) (string, error) {
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w", strings.Join(cmd.Args, " "), err)
	}
	return strings.TrimSpace(string(out)), nil
}
