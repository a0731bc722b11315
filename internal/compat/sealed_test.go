package compat

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// sealedDigests has the digest of each release's folder. A line is added when a release is sealed, and
// is never changed: the folder stands for the stores and archives that people already have.
var sealedDigests = map[string]string{
	"1": "bee269a21316559c899ad3d8b8ad1445a24a1f71b986f26aac4a60dd44993fea",
}

// digestOf returns the SHA-256 of what sha256sum prints for a folder's files, in the order of their paths.
func digestOf(t *testing.T, dir string) string {
	files := os.DirFS(dir)
	var names []string
	check(t, fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return err
	}))
	slices.Sort(names)

	digest := sha256.New()
	for _, name := range names {
		fmt.Fprintf(digest, "%x  %s\n", sha256.Sum256(try(fs.ReadFile(files, name)).in(t)), name)
	}
	return hex.EncodeToString(digest.Sum(nil))
}

func TestWhatAReleaseWroteIsUnchanged(t *testing.T) {
	eachRelease(t, func(t *testing.T, release string) {
		if _, sealed := sealedDigests[filepath.Base(release)]; !sealed {
			t.Errorf("add the new release to sealedDigests, with the digest %s", digestOf(t, release))
		}
	})
	for name, want := range sealedDigests {
		if digestOf(t, filepath.Join("testdata", name)) != want {
			t.Errorf("testdata/%s has changed: put it back as it was released", name)
		}
	}
}
