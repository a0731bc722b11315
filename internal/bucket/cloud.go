package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"

	"gocloud.dev/blob"
	_ "gocloud.dev/blob/azureblob" // Each registers its scheme.
	_ "gocloud.dev/blob/gcsblob"
	_ "gocloud.dev/blob/s3blob"
	"gocloud.dev/gcerrors"
)

// partSize is how much of a large object is held in memory, and sent in one request.
const partSize = 8 << 20

type cloud struct{ *blob.Bucket }

func openCloud(ctx context.Context, location string) (Bucket, error) {
	u, err := url.Parse(location)
	if err != nil {
		return nil, err
	}
	prefix := strings.Trim(u.Path, "/")
	u.Path = ""
	b, err := blob.OpenBucket(context.WithoutCancel(ctx), u.String()) // Credentials are renewed under this context.
	if err != nil {
		return nil, err
	}
	if prefix != "" {
		b = blob.PrefixedBucket(b, prefix+"/")
	}
	return cloud{b}, nil
}

// explain names the kind of error, and keeps only the end of the SDK's chain of causes.
func explain(key string, err error) error {
	if err == nil {
		return nil
	}
	text := err.Error()
	for _, mark := range []string{"(code=Unknown): ", "request send failed, ", "api error "} {
		if _, rest, found := strings.Cut(text, mark); found {
			text = rest
		}
	}
	text = strings.Join(strings.Fields(text), " ")
	switch code := gcerrors.Code(err); {
	case code == gcerrors.FailedPrecondition:
		return fmt.Errorf("%s: %w", key, ErrExists)
	case strings.Contains(text, "NoSuchBucket") || strings.Contains(text, "ContainerNotFound") || strings.Contains(text, "bucket doesn't exist"):
		return fmt.Errorf("%w, as there is no such bucket: create it first", ErrDenied)
	case code == gcerrors.NotFound:
		return fmt.Errorf("%s: %w", key, ErrNotFound)
	case code == gcerrors.PermissionDenied || strings.Contains(text, "InvalidAccessKeyId") || strings.Contains(text, "SignatureDoesNotMatch"):
		return fmt.Errorf("%s: %w (%s)", key, ErrDenied, text)
	case errors.Is(err, context.Canceled):
		return context.Canceled
	}
	return fmt.Errorf("%s: %s", key, text)
}

func (c cloud) Create(ctx context.Context, key string, write func(io.Writer) error) error {
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	options := &blob.WriterOptions{IfNotExist: true, ContentType: "application/octet-stream", BufferSize: partSize, MaxConcurrency: 1}
	if strings.HasSuffix(key, ".json") {
		options.ContentType = "application/json"
	}
	w, err := c.NewWriter(ctx, key, options)
	if err != nil {
		return explain(key, err)
	}
	sink := &noting{Writer: w}
	if err = write(sink); err != nil && sink.err == nil {
		abandon() // Closing would otherwise store what was written so far.
		_ = w.Close()
		return err
	}
	if closeErr := w.Close(); closeErr != nil {
		err = closeErr
	}
	return explain(key, err)
}

// noting tells a failure of the object store from one of the caller's own.
type noting struct {
	io.Writer
	err error
}

func (n *noting) Write(p []byte) (written int, err error) {
	written, n.err = n.Writer.Write(p)
	return written, n.err
}

func (c cloud) Open(ctx context.Context, key string) (io.ReadCloser, error) {
	r, err := c.NewReader(ctx, key, nil)
	if err != nil {
		return nil, explain(key, err)
	}
	return r, nil
}

func (c cloud) List(ctx context.Context, dir string) (names []string, err error) {
	prefix := strings.TrimPrefix(dir+"/", "/")
	for objects := c.Bucket.List(&blob.ListOptions{Prefix: prefix, Delimiter: "/"}); ; {
		object, err := objects.Next(ctx)
		if errors.Is(err, io.EOF) {
			return names, nil
		} else if err != nil {
			return nil, explain("listing /"+prefix, err)
		}
		names = append(names, strings.TrimSuffix(strings.TrimPrefix(object.Key, prefix), "/"))
	}
}

func (c cloud) Delete(ctx context.Context, key string) error {
	if err := explain(key, c.Bucket.Delete(ctx, key)); !errors.Is(err, ErrNotFound) {
		return err
	}
	return nil
}
