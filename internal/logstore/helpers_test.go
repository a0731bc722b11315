package logstore

import (
	"bytes"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logstore/disk"
	"replicate.example/replicate/internal/logstore/engine"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/testing/batchtest"
)

// fixture is a store with a clock of its own.
type fixture struct {
	*Store
	t      *testing.T
	dir    string
	volume disk.Volume
	now    time.Time
}

// newFixture makes a store in a temporary directory. A miniature one reaches every path with a few kilobytes.
func newFixture(t *testing.T, miniature bool) *fixture {
	return newFixtureOn(t, vfs.Default, filepath.Join(t.TempDir(), "store"), miniature)
}

func newFixtureOn(t *testing.T, files vfs.FS, dir string, miniature bool) *fixture {
	f := &fixture{t: t, dir: dir, now: time.Date(2026, 1, 31, 0, 0, 0, 0, time.UTC)}
	f.volume = disk.Volume{FS: files, Now: func() time.Time { return f.now }, Miniature: miniature}
	f.reopen(Options{})
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (f *fixture) ok(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) reopen(options Options) {
	f.t.Helper()
	if f.Store != nil {
		f.ok(f.Close())
	}
	options.Volume = f.volume
	s, err := Open(f.dir, options)
	f.ok(err)
	f.Store = s
}

func (f *fixture) create(topic string, start int64) replica.LogID {
	f.ok(f.SetTopic(replica.Topic{Name: topic, CleanupPolicy: "delete"}))
	return must(f.Create(LogSpec{Identity: checkpoint.Identity{Topic: topic, Generation: 1}, Start: start})).ID
}

func (f *fixture) append(id replica.LogID, specs ...batchtest.Spec) {
	f.t.Helper()
	_, err := f.Append(id, Append{Batches: batchtest.Join(specs...), Status: must(f.Log(id)).Status})
	f.ok(err)
}

// fill appends batches of one record each, with values that do not compress, and returns their bytes.
func (f *fixture) fill(id replica.LogID, batches, size int, backlog bool) []byte {
	f.t.Helper()
	log := must(f.Log(id))
	random := rand.NewChaCha8([32]byte{byte(id), byte(log.LogEnd), byte(log.LogEnd >> 8)})
	var data []byte
	for i := range int64(batches) {
		spec := batchtest.Data(0, log.LogEnd+i, log.LogEnd+i, "")
		spec.Records[0].Value = make([]byte, size)
		_, _ = random.Read(spec.Records[0].Value)
		data = append(data, spec.Bytes()...)
	}
	_, err := f.Append(id, Append{Batches: data, Backlog: backlog, Status: log.Status})
	f.ok(err)
	return data
}

// verifyAndView passes a view of all that was staged, after checking that the whole store verifies.
func (f *fixture) verifyAndView(use func(*View)) {
	f.t.Helper()
	f.ok(f.Sync())
	v := must(f.View())
	defer v.Close()
	for _, log := range must(v.Logs()) {
		if problems := must(v.Verify(f.t.Context(), log)); len(problems) > 0 {
			f.t.Errorf("the store does not verify: %v", problems)
		}
	}
	use(v)
}

// offsets lists the records that a reader gets, as in "0 1 5".
func (f *fixture) offsets(id replica.LogID, from int64, isolation replica.Isolation) (text string) {
	f.t.Helper()
	f.verifyAndView(func(v *View) {
		for r, err := range logread.Records(v, must(v.Log(id)), from, 1<<62, isolation) {
			f.ok(err)
			text += fmt.Sprint(r.Offset, " ")
		}
	})
	return strings.TrimSpace(text)
}

func (f *fixture) events() (text string) {
	f.t.Helper()
	f.verifyAndView(func(v *View) {
		for _, e := range must(v.Events()) {
			text += fmt.Sprintf("%s %d-%d %s; ", e.Kind, e.StartOffset, e.EndOffset, e.Reason)
		}
	})
	return strings.TrimSuffix(text, "; ")
}

// readBytes returns a log's readable bytes, and the errors met on the way.
func readBytes(v *View, log replica.Log) (data []byte, errs []error) {
	for b, err := range v.Batches(log, 0, log.LogEnd) {
		data = append(data, b.Data...)
		if err != nil {
			errs = append(errs, err)
		}
	}
	return data, errs
}

// firstHeapKey and heapEnd span all packs in Pebble.
var (
	firstHeapKey = engine.Place{}.HeapKey()
	heapEnd      = []byte{firstHeapKey[0] + 1}
)

// heapSize returns roughly how many bytes the packs take on disk.
func (f *fixture) heapSize() int {
	return int(must(f.db.Pebble().EstimateDiskUsage(firstHeapKey, heapEnd)))
}

// livePacks returns how many packs the current table has taken through the write-ahead log.
func (f *fixture) livePacks() int64 {
	f.ok(f.Sync())
	return must(f.db.Index().Position()).LivePacks
}

// requireBytes checks that the store verifies, and that a log holds exactly these batches.
func (f *fixture) requireBytes(id replica.LogID, want []byte) {
	f.t.Helper()
	f.verifyAndView(func(v *View) {
		if got, errs := readBytes(v, must(v.Log(id))); !bytes.Equal(got, want) {
			f.t.Errorf("%s: log %d has %d bytes, which are not the %d wanted: %v", f.dir, id, len(got), len(want), errs)
		}
	})
}

func miniatureVolume(files vfs.FS) disk.Volume {
	return disk.Volume{FS: files, Now: time.Now, Miniature: true}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func fails(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error with %q", err, words)
	}
}

func directorySize(dir string) (size int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil // Pebble has deleted it meanwhile.
		}
		if info, err := entry.Info(); err == nil && !info.IsDir() {
			size += info.Size()
		}
		return nil
	})
	return size
}

var (
	data   = batchtest.Data
	marker = batchtest.Marker
)
