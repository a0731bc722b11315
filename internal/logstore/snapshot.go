package logstore

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/cockroachdb/pebble/v2/vfs"

	"replicate.example/replicate/internal/logstore/disk"
)

// Snapshot copies the store in dir, as it is now, to a new or empty directory, and returns the bytes
// copied. A mirror may be running. The copy shares no file with the original, and is not a store until it is complete.
func Snapshot(ctx context.Context, dir, destination string) (size int64, err error) {
	v, err := OpenView(dir)
	if err != nil {
		return 0, err
	}
	defer v.Close()
	source := v.frozen.PathJoin(dir, databaseDir)
	names, _ := v.frozen.List(source)

	files := disk.Of(destination).FS
	if err := makeEmptyDirectory(files, destination); err != nil {
		return 0, err
	}
	database := files.PathJoin(destination, databaseDir)
	complete := false
	defer func() {
		if !complete {
			err = errors.Join(err, files.RemoveAll(database), files.RemoveAll(files.PathJoin(destination, sealFile)))
		}
	}()
	if err := files.MkdirAll(database, 0o755); err != nil {
		return 0, err
	}
	for _, name := range names {
		n, err := copyFile(ctx, v.frozen, v.frozen.PathJoin(source, name), files, files.PathJoin(database, name))
		if err != nil {
			return 0, fmt.Errorf("copying the store: %w", err)
		}
		size += n
	}
	if err := disk.SyncDir(files, database); err != nil {
		return 0, err
	}
	if err := v.seal.write(files, destination); err != nil {
		return 0, err
	}
	if err := writeFormat(files, destination, v.format); err != nil {
		return 0, err
	}
	complete = true
	for name := range tablesOf(v.db) {
		if !v.frozen.Has(name) {
			return size, fmt.Errorf("the copy is made, but like the store it lacks %s: replicate verify says which records that held", name)
		}
	}
	return size, nil
}

func copyFile(ctx context.Context, fromFS vfs.FS, from string, toFS vfs.FS, to string) (int64, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	f, err := fromFS.Open(from)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), disk.WriteFile(toFS, to, io.LimitReader(f, info.Size()))
}
