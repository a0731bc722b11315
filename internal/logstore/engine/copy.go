package engine

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/cockroachdb/pebble/v2/vfs"

	"replicate.example/replicate/internal/logstore/disk"
)

// CopyTo copies the database and its seal, as the reader sees them, into an empty directory, and returns the size
// of the database. The copy is durable, and shares no file with the original. After a failure, call RemoveCopy.
func (r *FrozenReader) CopyTo(ctx context.Context, files vfs.FS, dir string) (size int64, err error) {
	source := r.files.PathJoin(r.dir, DatabaseDir)
	destination := files.PathJoin(dir, DatabaseDir)
	if err := files.MkdirAll(destination, sharedDirMode); err != nil {
		return 0, err
	}

	for _, name := range r.files.Names() {
		fileSize, err := copyFile(ctx, r.files, r.files.PathJoin(source, name), files, files.PathJoin(destination, name))
		if err != nil {
			return 0, fmt.Errorf("copying the store: %w", err)
		}
		size += fileSize
	}
	if err := disk.SyncDir(files, destination); err != nil {
		return 0, err
	}
	return size, r.seal.write(files, dir)
}

// RemoveCopy deletes whatever CopyTo has written to a directory.
func RemoveCopy(files vfs.FS, dir string) error {
	return errors.Join(files.RemoveAll(files.PathJoin(dir, DatabaseDir)), files.RemoveAll(files.PathJoin(dir, SealFile)))
}

func copyFile(ctx context.Context, fromFiles vfs.FS, from string, toFiles vfs.FS, to string) (size int64, err error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	file, err := fromFiles.Open(from)
	if err != nil {
		return 0, err
	}
	defer file.Close()

	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), disk.WriteFile(toFiles, to, io.LimitReader(file, info.Size()))
}
