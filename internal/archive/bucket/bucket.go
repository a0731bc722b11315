// Package bucket is the part of an object store that an archive needs: objects that are written once.
package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"path/filepath"
	"runtime"
	"strings"
)

// The errors that a caller can act on. Any other may pass.
var (
	ErrExists   = errors.New("it already exists")
	ErrNotFound = errors.New("it does not exist")
	ErrDenied   = errors.New("access is denied")
)

// Bucket holds objects under keys whose parts are separated by slashes. It is safe for concurrent use.
type Bucket interface {
	// Create stores what write writes, whole and durably or not at all. It fails with ErrExists if the key is taken.
	Create(ctx context.Context, key string, write func(io.Writer) error) error
	Open(ctx context.Context, key string) (io.ReadCloser, error)
	// List returns the names of the objects and directories in a directory, in no order. A missing one has none.
	List(ctx context.Context, dir string) ([]string, error)
	// Delete does not mind an object that is already gone.
	Delete(ctx context.Context, key string) error
	Close() error
}

// Parse checks a URL and returns its usual spelling. It never repeats one that may hold a secret.
func Parse(text string) (string, error) {
	text = strings.TrimSpace(text)
	u, err := url.Parse(text)
	if err != nil {
		return "", errors.New("it is not a URL such as s3://bucket/path or file:///mnt/archive")
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return "", errors.New("the part after ? is not a list of key=value, separated by &")
	}
	secret := u.User != nil || u.Opaque != "" && strings.Contains(u.Opaque, "@") || strings.Contains(u.Path, "@") && strings.Contains(u.Host, ":")
	for key, values := range query {
		key = strings.ToLower(key)
		secret = secret || key == "sig" || strings.Contains(key, "secret") || strings.Contains(key, "password") ||
			strings.HasSuffix(key, "key") || strings.HasSuffix(key, "token") || key == "endpoint" && strings.Contains(strings.Join(values, ""), "@")
	}
	if secret {
		return "", errors.New("the URL is logged and stored, so it may not hold credentials: give them as the provider's SDK reads them, such as in AWS_SECRET_ACCESS_KEY")
	}
	u.Path, u.RawPath, u.ForceQuery = strings.TrimRight(u.Path, "/"), "", false
	switch u.Scheme {
	case "s3", "gs", "azblob":
		if u.Host == "" || u.Fragment != "" {
			return "", fmt.Errorf("%q is not of the form %s://bucket/path", text, u.Scheme)
		}
		if strings.Contains(u.Host, ":") {
			return "", fmt.Errorf("%q has a server where the bucket belongs: write s3://bucket/path?endpoint=http://host:port&use_path_style=true", text)
		}
		// The drivers would escape these, and the objects would not lie where the URL says.
		if u.Path != "" && !fs.ValidPath(u.Path[1:]) || u.Path == "/." {
			return "", fmt.Errorf("%q: the parts of its path may not be empty, dots alone or other than UTF-8", text)
		}
	case "file":
		if u.Host != "" && u.Host != "localhost" || u.Path == "" || u.RawQuery != "" || u.Fragment != "" {
			return "", fmt.Errorf("%q is not an absolute path with three slashes, such as file:///mnt/archive", text)
		}
		u.Host, u.OmitHost = "", false
	default:
		return "", fmt.Errorf("%q does not start with s3://, gs://, azblob:// or file://", text)
	}
	u.RawQuery = strings.NewReplacer("%3A", ":", "%2F", "/").Replace(query.Encode())
	return u.String(), nil
}

// Directory returns the path that a file URL names, or "" for any other URL.
func Directory(location string) string {
	u, err := url.Parse(location)
	if err != nil || u.Scheme != "file" {
		return ""
	}
	if runtime.GOOS == "windows" {
		u.Path = strings.TrimPrefix(u.Path, "/")
	}
	return filepath.FromSlash(u.Path)
}

// Open prepares to use the bucket at a URL that Parse returned. It sends no request yet.
func Open(ctx context.Context, location string) (Bucket, error) {
	if dir := Directory(location); dir != "" {
		return &directory{root: dir}, nil
	}
	return openCloud(ctx, location)
}
