package logstore

import (
	"context"
	"errors"
	"fmt"

	"replicate.example/replicate/internal/logstore/disk"
	"replicate.example/replicate/internal/logstore/engine"
)

// IncompleteSnapshotError means that a snapshot was made of a store from which a table's file is missing.
// The snapshot is as good as the store.
type IncompleteSnapshotError struct {
	MissingFile string
}

func (e *IncompleteSnapshotError) Error() string {
	return fmt.Sprintf("the copy is made, but like the store it lacks %s, and so the records in that file", e.MissingFile)
}

// Snapshot copies the store in dir, as it is now, to a new or empty directory, and returns the bytes copied.
// A mirror may be running. The copy has the store's format, and shares no file with the store.
func Snapshot(ctx context.Context, dir, destination string) (size int64, err error) {
	return SnapshotOn(ctx, disk.Local(), dir, destination)
}

// SnapshotOn is Snapshot for a store and a destination on the given volume.
func SnapshotOn(ctx context.Context, volume disk.Volume, dir, destination string) (size int64, err error) {
	frozen, format, err := openFrozen(volume, dir)
	if err != nil {
		return 0, err
	}
	defer frozen.Close()
	if err := makeEmptyDirectory(volume.FS, destination); err != nil {
		return 0, err
	}

	// The FORMAT file comes last, so that the copy is not a store until it is complete.
	size, err = frozen.CopyTo(ctx, volume.FS, destination)
	if err == nil {
		err = writeFormat(volume.FS, destination, format)
	}
	if err != nil {
		return 0, errors.Join(err, engine.RemoveCopy(volume.FS, destination))
	}

	if name := frozen.MissingTableFile(); name != "" {
		return size, &IncompleteSnapshotError{MissingFile: name}
	}
	return size, nil
}
