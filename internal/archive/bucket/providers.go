//go:build !s3only

package bucket

// Each registers its scheme. Their SDKs are half of the time that compiling takes.
import (
	_ "gocloud.dev/blob/azureblob"
	_ "gocloud.dev/blob/gcsblob"
)
