package local

import (
	"fmt"

	"replicate.example/replicate/internal/logstore"
)

// OlderStoreError means that an archive has a later format than the store that was to write it or pull from it.
type OlderStoreError struct {
	Dir                        string
	StoreFormat, ArchiveFormat int
}

func (e *OlderStoreError) Error() string {
	return fmt.Sprintf("the archive has format %d, but the store in %s still has format %d",
		e.ArchiveFormat, e.Dir, e.StoreFormat)
}

// CheckFormat refuses an archive whose format is later than the store's.
//
// A store of an old format promises that the old build can take over again. That build could neither use the
// archive, nor be trusted with what the store would take in from the archive. The other way round there is no
// trouble: a newer store writes an older archive in the archive's own format.
func CheckFormat(store *logstore.Store, archiveFormat int) error {
	if storeFormat := int(store.Format()); archiveFormat > storeFormat {
		return &OlderStoreError{Dir: store.Dir(), StoreFormat: storeFormat, ArchiveFormat: archiveFormat}
	}
	return nil
}
