package engine

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"math"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"replicate.example/replicate/internal/logstore/disk"
)

// sealInterval is how often the seal is rewritten while commits are being made.
const sealInterval = 10 * time.Second

// seal records how far the database had durably come.
//
// Pebble takes damage near the end of its manifest or its write-ahead log for a write that a crash left unfinished,
// and silently opens an older state. The seal tells the two apart: what the seal covers was once durable, so its
// absence is damage. A seal may be behind the database, but never ahead of it.
type seal struct {
	Commits      int64  `json:"commits"`
	Manifest     string `json:"manifest"`
	ManifestSize int64  `json:"manifest_size"`
	ManifestCRC  uint32 `json:"manifest_crc"`
}

// readSeal returns the zero seal, which covers nothing, if the store has none.
func readSeal(files vfs.FS, dir string) (seal, error) {
	name := files.PathJoin(dir, SealFile)
	data, err := disk.ReadFile(files, name)
	if errors.Is(err, fs.ErrNotExist) {
		return seal{}, nil
	}
	if err != nil {
		return seal{}, err
	}

	var s seal
	if json.Unmarshal(data, &s) != nil || !bytes.Equal(data, s.encode()) {
		return seal{}, fmt.Errorf("%w: %s does not match its checksum, but holds no records", ErrSealDamaged, name)
	}
	return s, nil
}

// encode returns the seal's JSON with one more field, which is the checksum of the JSON without that field.
func (s seal) encode() []byte {
	body, _ := json.Marshal(s) // Numbers and a string cannot fail.
	checksum := crc32.ChecksumIEEE(body)
	return fmt.Appendf(bytes.TrimSuffix(body, []byte("}")), `,"crc":%d}`+"\n", checksum)
}

func (s seal) write(files vfs.FS, dir string) error {
	return disk.ReplaceFile(files, files.PathJoin(dir, SealFile), bytes.NewReader(s.encode()))
}

// checkManifest fails if the part of Pebble's manifest that the seal covers has changed.
func (s seal) checkManifest(files vfs.FS, dir string) error {
	if s.Manifest == "" {
		return nil
	}
	name, err := currentManifest(files, dir)
	if err != nil {
		return openError(dir, err)
	}
	if files.PathBase(name) != s.Manifest {
		return nil // Pebble has begun a newer manifest since.
	}

	size, checksum, err := checksumManifest(files, name, s.ManifestSize)
	if err != nil {
		return openError(dir, err)
	}
	if size != s.ManifestSize || checksum != s.ManifestCRC {
		return openError(dir, fmt.Errorf("%s does not match its checksum", name))
	}
	return nil
}

// checkCommits fails if the database has fewer commits than the seal covers.
func (s seal) checkCommits(dir string, commits int64) error {
	if lost := s.Commits - commits; lost > 0 {
		return openError(dir, fmt.Errorf("its write-ahead log has lost the last %d or more commits", lost))
	}
	return nil
}

func currentManifest(files vfs.FS, dir string) (path string, err error) {
	description, err := pebble.Peek(files.PathJoin(dir, DatabaseDir), files)
	if err != nil {
		return "", err
	}
	if !description.Exists {
		return "", errors.New("the marker file that names its manifest is missing")
	}
	return description.ManifestFilename, nil
}

// checksumManifest reads a manifest up to a length, and syncs the file so that all it has read is durable.
func checksumManifest(files vfs.FS, name string, maxSize int64) (size int64, checksum uint32, err error) {
	file, err := files.Open(name)
	if err != nil {
		return 0, 0, err
	}
	defer file.Close()

	hash := crc32.NewIEEE()
	size, err = io.Copy(hash, io.LimitReader(file, maxSize))
	if err != nil {
		return 0, 0, err
	}
	return size, hash.Sum32(), disk.SyncReadOnly(file)
}

// sealer lets one goroutine at a time write the seal.
type sealer struct {
	mu       sync.Mutex
	sealedAt time.Time
}

func (db *DB) sealIfDue() error {
	db.sealer.mu.Lock()
	isDue := time.Since(db.sealer.sealedAt) >= sealInterval
	db.sealer.mu.Unlock()
	if !isDue {
		return nil
	}
	return db.Seal()
}

// Seal records that the commits made so far are durable, so that losing any of them counts as damage.
func (db *DB) Seal() error {
	db.sealer.mu.Lock()
	defer db.sealer.mu.Unlock()

	next, err := db.currentSeal()
	if errors.Is(err, fs.ErrNotExist) {
		return nil // Pebble has just replaced its manifest. The seal stays due, so the next commit writes it.
	}
	if err != nil {
		return err
	}
	db.sealer.sealedAt = time.Now()
	_ = next.write(db.guard, db.dir) // The guard keeps any error.
	return db.Err()
}

func (db *DB) currentSeal() (seal, error) {
	commits := db.durableCommits.Load()
	name, err := currentManifest(db.guard, db.dir)
	if err != nil {
		return seal{}, err
	}
	size, checksum, err := checksumManifest(db.guard, name, math.MaxInt64)
	return seal{Commits: commits, Manifest: db.guard.PathBase(name), ManifestSize: size, ManifestCRC: checksum}, err
}
