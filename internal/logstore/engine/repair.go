package engine

import (
	"bytes"
	"context"
	"errors"
	"io/fs"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"replicate.example/replicate/internal/logstore/disk"
)

// mendIndex rewrites both copies of the index from what either can still read, if one is damaged.
func (db *DB) mendIndex() error {
	if err := db.Index().CompareCopies(); !IsDamage(err) {
		return err
	}
	if err := db.pebble.Flush(); err != nil {
		return err
	}
	for _, indexCopy := range indexCopies {
		if err := db.rewriteIndexCopy(indexCopy); err != nil {
			return err
		}
	}
	db.options.Logger.Warn("the index was mended from its other copy")
	return db.Err()
}

func (db *DB) rewriteIndexCopy(indexCopy byte) error {
	table := db.newTableFile("index.sst", db.tableOptions)
	for row, err := range db.Index().Rows(wholeIndex) {
		if err != nil {
			table.err = err
			break
		}
		table.set(keyInCopy(indexCopy, row.Key), row.Value)
		if table.err != nil {
			break
		}
	}
	if err := table.finish(); err != nil {
		return err
	}

	// The new copy replaces the old in one step, so that a crash cannot leave a copy that is readable but incomplete.
	oldCopy := pebble.KeyRange{Start: []byte{indexCopy}, End: []byte{indexCopy + 1}}
	_, err := db.pebble.IngestAndExcise(context.Background(), []string{table.path}, nil, nil, oldCopy)
	return shorten(err)
}

// KeepDamagedTable saves the files of a table before packs in the table are given up. One bad block can make a file
// unreadable to Pebble while most of its bytes are still there for a person to salvage.
func (db *DB) KeepDamagedTable(table TableNumber) error {
	for name, firstKey := range db.TableFiles() {
		if !bytes.HasPrefix(firstKey, table.firstKey()) {
			continue
		}
		if err := db.keepDamagedFile(name); err != nil {
			return err
		}
	}
	return nil
}

func (db *DB) keepDamagedFile(name string) error {
	files := db.options.Volume.FS
	original, kept := db.path(DatabaseDir, name), db.path(damagedDir, name)
	if _, err := files.Stat(original); err != nil {
		return nil // The file is missing, so there is nothing to salvage.
	}
	if err := disk.MakePrivateDir(files, db.path(damagedDir)); err != nil {
		return err
	}

	err := vfs.LinkOrCopy(files, original, kept)
	if errors.Is(err, fs.ErrExist) {
		return nil // The file was kept for an earlier pack.
	}
	if err != nil {
		return err
	}
	db.options.Logger.Warn("a damaged table is kept, and can be removed", "file", kept)
	return disk.SyncDir(files, db.path(damagedDir))
}
