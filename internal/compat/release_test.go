package compat

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"filippo.io/age"
)

// A release's folder holds a set for each kind of archive, the key of the encrypted one, and the sessions.
const (
	plainSet, encryptedSet = "plain", "encrypted"
	keyFile                = "test-key-not-secret.txt"
	sessionsDir            = "sessions"
)

// A set is one history, in three forms.
const (
	closedStore  = "store"
	crashedStore = "crashed" // Its last commits are only in the write-ahead log.
	archiveDir   = "archive"
	contentsFile = "contents.jsonl"
)

// workshop is where the sets are written. A store remembers its archive's URL, so the path is a neutral one.
const workshop = "/tmp/replicate-release"

func TestWriteRelease(t *testing.T) {
	if *newRelease == "" {
		t.Skip("-release NAME seals a release")
	}
	if name := *newRelease; name != filepath.Base(name) || !filepath.IsLocal(name) {
		t.Fatalf("-release %q is not a folder's name", name)
	}
	release := filepath.Join("testdata", *newRelease)
	if _, err := os.Lstat(release); err == nil {
		t.Fatalf("%s exists, and what a release wrote is never replaced", release)
	}
	check(t, os.Mkdir(workshop, 0o700))
	defer os.RemoveAll(workshop)
	check(t, os.MkdirAll(release, 0o755))
	defer func() {
		if t.Failed() {
			_ = os.RemoveAll(release)
		}
	}()

	key := try(age.GenerateX25519Identity()).in(t)
	writeLines(t, filepath.Join(release, keyFile), []string{
		"# A TEST KEY, published on purpose. It opens only the made-up records in this folder. Never use it.", key.String(),
	})
	for set, recipients := range map[string][]string{plainSet: nil, encryptedSet: {key.Recipient().String()}} {
		dir := filepath.Join(workshop, set)
		writeHistory(t, dir, recipients)
		copyFiles(t, filepath.Join(release, set), dir)
		writeLines(t, filepath.Join(release, set, contentsFile), contents(t, filepath.Join(dir, closedStore)))
	}
	writeSessions(t, release)
}

// copyFiles leaves out the reserve, which is only space, and empty directories, as git would.
func copyFiles(t *testing.T, to, from string) {
	check(t, fs.WalkDir(os.DirFS(from), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || entry.Name() == "RESERVE" {
			return err
		}
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(to, name)), 0o755))
		return os.WriteFile(filepath.Join(to, name), try(os.ReadFile(filepath.Join(from, name))).in(t), 0o644)
	}))
}
