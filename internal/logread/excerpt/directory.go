package excerpt

import (
	"os"
	"path/filepath"
)

// CheckOutside returns an *InsideStoreError if a directory lies in the store, by whatever path or link.
// Neither directory has to exist yet. The label is what the error calls the directory.
func CheckOutside(label, dir, storeDir string) error {
	// A store that does not exist has no file information, and is compared by its path alone.
	storeInfo, _ := os.Stat(storeDir)
	storePath, _ := filepath.Abs(storeDir)

	path, err := filepath.Abs(dir)
	if err != nil {
		return err
	}

	// Walk up to the root, and follow the links of every ancestor that exists.
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			path = resolved
		}

		info, err := os.Stat(path)
		isSameFile := err == nil && os.SameFile(info, storeInfo)
		if isSameFile || path == storePath {
			return &InsideStoreError{Label: label, Dir: dir}
		}
	}
	return nil
}
