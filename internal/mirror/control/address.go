package control

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
)

const (
	socketName = "control.sock"

	// addressLimit is a little below the length that every system allows for the path of a Unix socket.
	addressLimit = 100
)

// withAddress calls use with a path that leads to the store's socket, and is short enough to be a socket's
// address. The path is valid only until use returns.
func withAddress(storeDir string, use func(address string) error) error {
	address := filepath.Join(storeDir, socketName)
	// An address that begins with @ would name an abstract socket, which is not a file.
	isAbstract := address[0] == '@'

	switch {
	case len(address) < addressLimit && !isAbstract:
		return use(address)
	case runtime.GOOS == "linux":
		return withAddressInProc(storeDir, use)
	default:
		return withAddressBySymlink(storeDir, use)
	}
}

// withAddressInProc reaches the store's directory through the name that Linux gives to an open file.
func withAddressInProc(storeDir string, use func(address string) error) error {
	dir, err := os.Open(storeDir)
	if err != nil {
		return err
	}
	defer dir.Close()

	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), socketName))
}

// withAddressBySymlink reaches the store's directory through a symbolic link in a temporary directory.
func withAddressBySymlink(storeDir string, use func(address string) error) error {
	temporaryDir, err := os.MkdirTemp("", "")
	if err != nil {
		return err
	}
	defer os.RemoveAll(temporaryDir)

	target, err := filepath.Abs(storeDir)
	if err != nil {
		return err
	}
	link := filepath.Join(temporaryDir, "d")
	if err := os.Symlink(target, link); err != nil {
		return err
	}
	return use(filepath.Join(link, socketName))
}
