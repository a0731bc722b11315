package disk

import (
	"errors"
	"os"

	"golang.org/x/sys/windows"
)

func lockHolder(name string) (pid int, locked bool) {
	f, err := os.Open(name)
	if err == nil {
		_ = f.Close()
	}
	return 0, errors.Is(err, windows.ERROR_SHARING_VIOLATION)
}

// handleLimit is 0 because an open handle would keep the writer from deleting a table.
func handleLimit() int { return 0 }
