package clitest

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
)

// FirstReleaseCommit is the commit that the first release was built from.
const FirstReleaseCommit = "0d00127bc050462921b934a14a4113ec42789826"

// errNoHistory means that the first release cannot be had here: git is not installed, or the checkout is a
// shallow clone or an unpacked archive.
var errNoHistory = errors.New("the first release cannot be read from git history")

// FirstRelease returns the first release's binary, built from git history. Where git or the commit is missing
// it skips the test, unless the variable CI is set: there it fails the test, so that a shallow clone cannot
// switch the compatibility tests off unnoticed.
func FirstRelease(tb testing.TB) Program {
	tb.Helper()
	path, err := cachedFirstRelease()
	if errors.Is(err, errNoHistory) && os.Getenv("CI") == "" {
		tb.Skipf("skipping: %v", err)
	}
	if err != nil {
		tb.Fatal(err)
	}
	return Program(path)
}

// cachedFirstRelease keeps the binary beside its source in the user's cache folder. The commit never changes,
// so a binary that the same Go version has built is still good.
var cachedFirstRelease = sync.OnceValues(func() (string, error) {
	source, err := unpackFirstRelease()
	if err != nil {
		return "", err
	}
	cacheDir := filepath.Dir(source)
	cached := filepath.Join(cacheDir, fmt.Sprintf("replicate-%s-%s-%s", runtime.Version(), runtime.GOOS, runtime.GOARCH))
	if _, err := os.Stat(cached); err == nil {
		return cached, nil
	}

	// The rename keeps the tests of another package from running a half-written binary.
	staging, err := os.MkdirTemp(cacheDir, "building-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(staging)
	built, err := BuildFirstRelease(staging)
	if err != nil {
		return "", err
	}
	return cached, os.Rename(built, cached)
})

// BuildFirstRelease is like [Build], for the first release.
func BuildFirstRelease(dir string, environment ...string) (string, error) {
	source, err := unpackFirstRelease()
	if err != nil {
		return "", err
	}
	path, err := filepath.Abs(filepath.Join(dir, "replicate-first-release"))
	if err != nil {
		return "", err
	}

	// The cache folder may lie inside an unrelated repository, whose commit must not be stamped on the binary.
	build := exec.Command("go", "build", "-buildvcs=false", "-o", path, mainPackage)
	build.Dir = source
	build.Env = append(build.Environ(), environment...)
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the first release in %s: %w\n%s", source, err, output)
	}
	return path, nil
}

// unpackFirstRelease returns a directory that holds the first release's source. The directory is always the
// same, because its path is part of the keys of Go's build cache.
func unpackFirstRelease() (string, error) {
	if _, err := git("cat-file", "-e", FirstReleaseCommit+"^{commit}"); err != nil {
		return "", fmt.Errorf("%w, which needs git and a full clone: %w", errNoHistory, err)
	}
	userCache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	cacheDir := filepath.Join(userCache, "replicate-test", "release-"+FirstReleaseCommit)
	source := filepath.Join(cacheDir, "source")
	if _, err := os.Stat(source); err == nil {
		return source, nil
	}

	files, err := firstReleaseFiles()
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(cacheDir, 0o755); err != nil {
		return "", err
	}
	staging, err := os.MkdirTemp(cacheDir, "unpacking-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(staging)
	if err := os.CopyFS(staging, files); err != nil {
		return "", err
	}

	// If the directory exists by now, the tests of another package have unpacked the same files.
	if err := os.Rename(staging, source); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return source, nil
}

func firstReleaseFiles() (*zip.Reader, error) {
	// In a subdirectory, which is where tests run, git archive would give only that subdirectory.
	root, err := git("rev-parse", "--show-toplevel")
	if err != nil {
		return nil, err
	}
	archive, err := git("-C", strings.TrimSpace(string(root)), "archive", "--format=zip", "-0", FirstReleaseCommit)
	if err != nil {
		return nil, err
	}
	return zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
}

// git runs git in the working directory and returns its standard output.
func git(args ...string) ([]byte, error) {
	var stderr strings.Builder
	command := exec.Command("git", args...)
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("git %s: %w\n%s", strings.Join(args, " "), err, stderr.String())
	}
	return output, nil
}
