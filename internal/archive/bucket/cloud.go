package bucket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"
	"gocloud.dev/blob"
	_ "gocloud.dev/blob/s3blob" // It registers its scheme.
	"gocloud.dev/gcerrors"
)

// partSize is how much of a large object is held in memory, and sent in one request.
const partSize = 8 << 20

type cloud struct {
	*blob.Bucket
	s3 *s3.Client // Nil for the other providers.
}

func openCloud(ctx context.Context, location string) (Bucket, error) {
	u, err := url.Parse(location)
	if err != nil {
		return nil, err
	}
	if !blob.DefaultURLMux().ValidBucketScheme(u.Scheme) {
		return nil, fmt.Errorf("this build has the tag s3only, and so no driver for %s://", u.Scheme)
	}
	prefix := strings.Trim(u.Path, "/")
	u.Path = ""
	b, err := blob.OpenBucket(context.WithoutCancel(ctx), u.String()) // Credentials are renewed under this context.
	if err != nil {
		return nil, err
	}
	var client *s3.Client
	if b.As(&client) {
		if client.Options().Region == "" {
			return nil, errors.Join(errors.New("it has no region: add region= to the URL, or set AWS_REGION; most servers other than Amazon's take us-east-1"), b.Close())
		}
		// The SDK would print a warning for each object that has no checksum of its own kind. The manifests have ours.
		*client = *s3.New(client.Options(), func(o *s3.Options) { o.Logger = logging.Nop{} })
	}
	if prefix != "" {
		b = blob.PrefixedBucket(b, prefix+"/")
	}
	return cloud{b, client}, nil
}

// denial is ErrDenied in other words.
type denial string

func (d denial) Error() string { return string(d) }
func (denial) Unwrap() error   { return ErrDenied }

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
	var request *url.Error
	switch code := gcerrors.Code(err); {
	case code == gcerrors.FailedPrecondition:
		return fmt.Errorf("%s: %w", key, ErrExists)
	case strings.Contains(text, "NoSuchBucket") || strings.Contains(text, "ContainerNotFound") || strings.Contains(text, "bucket doesn't exist"):
		return denial("there is no such bucket: check its name, or create it")
	case strings.Contains(text, "no EC2 IMDS role found"): // The last place where the SDK looks.
		return denial("no credentials were found: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE")
	case code == gcerrors.NotFound:
		return fmt.Errorf("%s: %w", key, ErrNotFound)
	case code == gcerrors.PermissionDenied || strings.Contains(text, "InvalidAccessKeyId") || strings.Contains(text, "SignatureDoesNotMatch"):
		return fmt.Errorf("%s: %w (%s)", key, ErrDenied, text)
	case errors.Is(err, context.Canceled):
		return context.Canceled
	case strings.Contains(text, "credentials"): // What failed is another server.
	case errors.Is(err, context.DeadlineExceeded):
		text = "the object store did not answer in time"
	case errors.Is(err, io.EOF):
		text = "the connection was cut"
	case errors.As(err, &request): // Its URL would only repeat the key.
		text = request.Err.Error()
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
	var request *transfermanager.UploadObjectInput
	options.BeforeWrite = func(as func(any) bool) error {
		as(&request)
		return nil
	}
	w, err := c.NewWriter(ctx, key, options)
	if err != nil {
		return explain(key, err)
	}
	sink := &noting{Writer: w}
	err = write(sink)
	ours := err != nil && sink.err == nil
	if ours {
		abandon() // Closing would otherwise store what was written so far.
	}
	closeErr := w.Close()
	if ctx.Err() != nil {
		c.abortParts(ctx, request, closeErr)
	}
	switch failure := cmp.Or(closeErr, err); {
	case ours || failure == nil:
		return err
	case ctx.Err() != nil: // The SDK's account of it is long, and may not wrap the cause.
		return explain(key, ctx.Err())
	default:
		return explain(key, failure)
	}
}

// abortParts frees those of an upload whose context has ended. The SDK tries that under the same
// context, so they would stay, unlisted and paid for.
func (c cloud) abortParts(ctx context.Context, request *transfermanager.UploadObjectInput, cause error) {
	if upload, ok := errors.AsType[transfermanager.MultipartUploadError](cause); ok {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
		defer cancel()
		_, _ = c.s3.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: request.Bucket, Key: request.Key, UploadId: new(upload.UploadID())})
	}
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
		if err == io.EOF { //nolint:errorlint // A cut connection wraps io.EOF, and must not pass for the end of the list.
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
