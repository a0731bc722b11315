package bucket

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"replicate.example/replicate/internal/logstore/disk"
)

const (
	incomingDir = ".incoming"
	// A file that is still being written after this long is taken for a dead process's.
	abandonedAfter = time.Hour
)

// directory is a bucket on a file system. The driver of gocloud.dev neither syncs, nor has one winner
// when processes race, so this one writes a file aside, syncs it and links it into place.
type directory struct {
	root  string
	swept sync.Once
	made  sync.Map // Directories that are known to be durable.
}

func (d *directory) path(key string) (string, error) {
	local, err := filepath.Localize(key)
	if err != nil {
		return "", fmt.Errorf("%q is not a key inside the archive", key)
	}
	return filepath.Join(d.root, local), nil
}

// away tells a lost mount from what is only absent: once the root has been used, it must be there.
func (d *directory) away() error {
	if _, used := d.made.Load(incomingDir); used {
		if _, err := os.Stat(filepath.Join(d.root, incomingDir)); errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s is no longer there: is it mounted?", d.root)
		}
	}
	return nil
}

func (d *directory) classify(key string, err error) error {
	switch {
	case errors.Is(err, fs.ErrExist):
		return fmt.Errorf("%s: %w", key, ErrExists)
	case errors.Is(err, fs.ErrNotExist):
		return cmp.Or(d.away(), fmt.Errorf("%s: %w", key, ErrNotFound))
	case errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTDIR):
		return fmt.Errorf("%w: %w", ErrDenied, err)
	}
	return err
}

// makeDir makes a directory and its parents durable. It never makes the root again, which may be a lost mount.
func (d *directory) makeDir(key string) error {
	if _, known := d.made.Load(key); known {
		return nil
	}
	dir, err := d.path(key)
	if key == "." {
		// The root's parent is to it what a bucket is to a path. If it is absent, a mount may be.
		if _, err = os.Stat(filepath.Dir(dir)); errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("%w: %s does not exist: make it, or mount it", ErrDenied, filepath.Dir(dir))
		}
	} else if err == nil {
		err = d.makeDir(path.Dir(key))
	}
	if err != nil {
		return err
	}
	mode := fs.FileMode(0o755) // The root's mode decides who gets in.
	if key == "." {
		mode = 0o700
	}
	if err := os.Mkdir(dir, mode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	} else if err == nil || key != "." {
		if err := disk.SyncDir(vfs.Default, filepath.Dir(dir)); err != nil {
			return err
		}
	}
	d.made.Store(key, true)
	return nil
}

func (d *directory) Create(ctx context.Context, key string, write func(io.Writer) error) error {
	name, err := d.path(key)
	if err != nil {
		return err
	}
	if err := cmp.Or(ctx.Err(), d.makeDir(incomingDir), d.makeDir(path.Dir(key))); err != nil {
		return d.classify(key, err)
	}
	d.swept.Do(d.sweep)
	temporary := filepath.Join(d.root, incomingDir, rand.Text())
	defer os.Remove(temporary)
	guard := disk.NewGuard(vfs.Default, func() bool { return false })
	stream := guard.Stream(temporary)
	err = write(streamWriter{ctx, stream, guard})
	if _ = stream.Finish(); err != nil && guard.Err() == nil {
		return err
	}
	if err = cmp.Or(guard.Err(), ctx.Err()); err == nil {
		err = os.Link(temporary, name)
	}
	if err == nil {
		err = disk.SyncDir(vfs.Default, filepath.Dir(name))
	}
	return d.classify(key, err)
}

type streamWriter struct {
	ctx    context.Context
	stream *disk.Stream
	guard  *disk.Guard
}

func (w streamWriter) Write(p []byte) (int, error) {
	return len(p), cmp.Or(w.stream.Write(p), w.guard.Err(), w.ctx.Err())
}

func (d *directory) sweep() {
	entries, _ := os.ReadDir(filepath.Join(d.root, incomingDir))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > abandonedAfter {
			_ = os.Remove(filepath.Join(d.root, incomingDir, entry.Name()))
		}
	}
}

func (d *directory) Open(_ context.Context, key string) (io.ReadCloser, error) {
	name, err := d.path(key)
	if err != nil {
		return nil, err
	}
	f, err := os.Open(name)
	if err != nil {
		return nil, d.classify(key, err)
	}
	return f, nil
}

func (d *directory) List(_ context.Context, dir string) (names []string, err error) {
	name, err := d.path(path.Clean(dir))
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, d.away()
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") {
			names = append(names, entry.Name())
		}
	}
	return names, d.classify(dir, err)
}

func (d *directory) Delete(_ context.Context, key string) error {
	name, err := d.path(key)
	if err != nil {
		return err
	}
	if err := os.Remove(name); !errors.Is(err, fs.ErrNotExist) {
		return d.classify(key, err)
	}
	return d.away()
}

func (*directory) Close() error { return nil }
