package disk

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Frozen is a Pebble directory as it stood at one instant, even while another process writes to it.
//
// Tables never change and the other files only grow, so an open handle and a length preserve each.
// It takes no lock and writes nothing, and the kernel lets go of everything when the process ends.
type Frozen struct {
	vfs.FS
	dir     string
	files   map[string]*frozenFile
	handles int
}

type frozenFile struct {
	vfs.File // Nil for a table past the limit on open files, which is opened when it is read.
	info     vfs.FileInfo
}

// Freeze captures a directory. The write-ahead logs are measured before the manifest, so the manifest
// holds every table that a captured commit refers to. A table that the writer deletes in the moment
// between can be missed: Moved then tells the caller to try again.
func Freeze(files vfs.FS, dir string) (*Frozen, error) {
	f := &Frozen{FS: files, dir: dir, files: map[string]*frozenFile{}}
	isTable := func(name string) bool { return strings.HasSuffix(name, ".sst") }
	isLog := func(name string) bool { return strings.HasSuffix(name, ".log") }
	// Closing any handle to LOCK would release this process's own lock on it.
	isRest := func(name string) bool { return !isTable(name) && !isLog(name) && name != lockName }
	for _, wanted := range []func(string) bool{isTable, isLog, isRest, isTable} {
		names, err := files.List(dir)
		if err != nil {
			return nil, errors.Join(err, f.Close())
		}
		// Newest first: those are the tables that compactions replace.
		slices.SortFunc(names, func(a, b string) int { return strings.Compare(b, a) })
		for _, name := range names {
			if !wanted(name) || f.files[name] != nil {
				continue
			}
			if err := f.capture(name, isTable(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, errors.Join(err, f.Close())
			}
		}
	}
	return f, nil
}

func (f *Frozen) capture(name string, table bool) error {
	if table && f.handles >= handleLimit() {
		f.files[name] = &frozenFile{}
		return nil
	}
	file, err := f.FS.Open(f.PathJoin(f.dir, name))
	if err != nil {
		return err
	}
	frozen := &frozenFile{File: file}
	f.files[name] = frozen
	f.handles++
	if table {
		return nil
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	frozen.info = fixedSize{info, info.Size()}
	// The writer may not have synced this much yet, and no reader may show what a crash could take back.
	return SyncReadOnly(file)
}

// Moved reports whether the writer has changed its set of files since the capture.
func (f *Frozen) Moved() bool {
	names, _ := f.FS.List(f.dir)
	for _, name := range names {
		file := f.files[name]
		if file == nil && name != lockName {
			return true
		}
		if strings.HasPrefix(name, "MANIFEST-") {
			if now, err := f.FS.Stat(f.PathJoin(f.dir, name)); err != nil || now.Size() != file.info.Size() {
				return true
			}
		}
	}
	return false
}

// Has reports whether the file was captured.
func (f *Frozen) Has(name string) bool { return f.files[name] != nil }

// Close lets go of the files.
func (f *Frozen) Close() error {
	var err error
	for _, file := range f.files {
		if file.File != nil {
			err = errors.Join(err, file.Close())
		}
	}
	return err
}

// List implements vfs.FS.
func (f *Frozen) List(string) ([]string, error) { return slices.Sorted(maps.Keys(f.files)), nil }

// Lock implements vfs.FS, and locks nothing.
func (f *Frozen) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

// Open implements vfs.FS.
func (f *Frozen) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	file := f.files[f.PathBase(name)]
	switch {
	case file == nil:
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	case file.File == nil:
		return f.FS.Open(name, options...)
	}
	info := file.info
	if info == nil {
		var err error
		if info, err = file.Stat(); err != nil {
			return nil, err
		}
	}
	return &frozenHandle{file.File, io.NewSectionReader(file, 0, info.Size()), info}, nil
}

// Stat implements vfs.FS.
func (f *Frozen) Stat(name string) (vfs.FileInfo, error) {
	if name == f.dir {
		return f.FS.Stat(name)
	}
	file, err := f.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.Stat()
}

type fixedSize struct {
	vfs.FileInfo
	size int64
}

func (i fixedSize) Size() int64 { return i.size }

type frozenHandle struct {
	vfs.File
	section *io.SectionReader
	info    vfs.FileInfo
}

func (h *frozenHandle) Read(p []byte) (int, error)             { return h.section.Read(p) }
func (h *frozenHandle) ReadAt(p []byte, at int64) (int, error) { return h.section.ReadAt(p, at) }
func (h *frozenHandle) Stat() (vfs.FileInfo, error)            { return h.info, nil }
func (h *frozenHandle) Close() error                           { return nil }
