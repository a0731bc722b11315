package logstore

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"replicate.example/replicate/internal/logstore/disk"
)

// seal records how far the database had durably come. Pebble takes damage near the end of its manifest
// or write-ahead log for an unfinished write, and opens an older state in silence. The seal tells the two apart.
type seal struct {
	Commits      int64  `json:"commits"`
	Manifest     string `json:"manifest"`
	ManifestSize int64  `json:"manifest_size"`
	ManifestCRC  uint32 `json:"manifest_crc"`
}

// readSeal returns the zero seal if there is none.
func readSeal(files vfs.FS, dir string) (s seal, err error) {
	name := files.PathJoin(dir, sealFile)
	data, err := disk.ReadFile(files, name)
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil
	} else if err != nil {
		return s, err
	}
	if json.Unmarshal(data, &s) != nil || !bytes.Equal(data, s.encode()) {
		return s, fmt.Errorf("%s is damaged; it holds no records, so remove it and run replicate verify", name)
	}
	return s, nil
}

func (s seal) encode() []byte {
	body := encodeJSON(s)
	return fmt.Appendf(body[:len(body)-1], `,"crc":%d}`+"\n", crc32.ChecksumIEEE(body))
}

func (s seal) write(files vfs.FS, dir string) error {
	return disk.ReplaceFile(files, files.PathJoin(dir, sealFile), bytes.NewReader(s.encode()))
}

func currentManifest(files vfs.FS, dir string) (string, error) {
	description, err := pebble.Peek(files.PathJoin(dir, databaseDir), files)
	if err != nil {
		return "", err
	}
	if !description.Exists {
		return "", errors.New("the marker file that names its manifest is missing")
	}
	return description.ManifestFilename, nil
}

// sumManifest checksums a manifest's first bytes, having made them durable.
func sumManifest(files vfs.FS, name string, limit int64) (size int64, sum uint32, err error) {
	f, err := files.Open(name)
	if err != nil {
		return 0, 0, err
	}
	defer f.Close()
	hash := crc32.NewIEEE()
	if size, err = io.Copy(hash, io.LimitReader(f, limit)); err != nil {
		return 0, 0, err
	}
	return size, hash.Sum32(), disk.SyncReadOnly(f)
}

func (s seal) checkManifest(files vfs.FS, dir string) error {
	if s.Manifest == "" {
		return nil
	}
	name, err := currentManifest(files, dir)
	if err != nil {
		return unopenable(dir, err)
	}
	if files.PathBase(name) != s.Manifest {
		return nil // Pebble has begun a newer one since.
	}
	size, sum, err := sumManifest(files, name, s.ManifestSize)
	if err == nil && (size != s.ManifestSize || sum != s.ManifestCRC) {
		err = fmt.Errorf("%s does not match its checksum", name)
	}
	if err != nil {
		return unopenable(dir, err)
	}
	return nil
}

func (s seal) checkCommits(dir string, commits int64) error {
	if commits < s.Commits {
		return unopenable(dir, fmt.Errorf("its write-ahead log has lost the last %d or more commits", s.Commits-commits))
	}
	return nil
}

func (w *writer) sealIfDue() error {
	w.sealing.Lock()
	due := time.Since(w.sealedAt) >= sealInterval
	w.sealing.Unlock()
	if !due {
		return nil
	}
	return w.seal()
}

func (w *writer) seal() error {
	w.sealing.Lock()
	defer w.sealing.Unlock()
	w.mu.Lock()
	next := seal{Commits: w.commits}
	w.mu.Unlock()
	s := w.store
	name, err := currentManifest(s.guard, s.dir)
	if err == nil {
		next.Manifest = s.guard.PathBase(name)
		next.ManifestSize, next.ManifestCRC, err = sumManifest(s.guard, name, 1<<62)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil // Pebble replaced its manifest just now, so the next commit seals.
	} else if err != nil {
		return err
	}
	w.sealedAt = time.Now()
	_ = next.write(s.guard, s.dir) // The guard keeps any error.
	return s.Err()
}
