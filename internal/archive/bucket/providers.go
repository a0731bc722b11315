//go:build !s3only

package bucket

// Importing a driver registers its URL scheme. The SDKs of these two take half of the time that compiling takes,
// so the build tag s3only leaves them out.
import (
	_ "gocloud.dev/blob/azureblob"
	_ "gocloud.dev/blob/gcsblob"
)
