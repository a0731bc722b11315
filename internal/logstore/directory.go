package logstore

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"replicate.example/replicate/internal/logstore/disk"
)

// prepareDirectory checks that dir holds a store which this build can read, or else marks an empty dir as a store.
func prepareDirectory(files vfs.FS, dir string, options Options) (created bool, err error) {
	_, err = readFormat(files, dir)
	if options.MustExist || !errors.Is(err, ErrNoStore) {
		return false, err
	}

	format := cmp.Or(options.Format, NewestFormat)
	if format < FormatFirstRelease || format > NewestFormat {
		return false, fmt.Errorf("this build cannot create a store of format %d", format)
	}
	if err := makeEmptyDirectory(files, dir); err != nil {
		return false, err
	}
	return true, writeFormat(files, dir, format)
}

// makeEmptyDirectory creates dir if it is missing, and fails if dir holds anything of the user's.
func makeEmptyDirectory(files vfs.FS, dir string) error {
	names, err := files.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return disk.MakePrivateDir(files, dir)
	}
	if err != nil {
		return err
	}

	slices.Sort(names)
	for _, name := range names {
		fromNewFileSystem := name == "lost+found"
		fromCrashedCreation := name == formatFile+disk.TempSuffix
		if !fromNewFileSystem && !fromCrashedCreation {
			return fmt.Errorf("%s already holds other files, such as %q: choose a new or empty directory", dir, name)
		}
	}
	return nil
}
