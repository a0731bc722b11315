package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"

	"gocloud.dev/gcerrors"
)

// deniedError is ErrDenied with a more exact message.
type deniedError string

func (e deniedError) Error() string { return string(e) }
func (deniedError) Unwrap() error   { return ErrDenied }

// explain turns an SDK's error into one short line, which wraps one of the errors of a Bucket where one fits.
// The drivers give some causes no code of their own, so those are known only by their text.
func explain(key string, err error) error {
	if err == nil {
		return nil
	}
	code := gcerrors.Code(err)
	text := lastCause(err)
	mentions := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(text, phrase) })
	}

	switch {
	case code == gcerrors.FailedPrecondition:
		return fmt.Errorf("%s: %w", key, ErrExists)
	case mentions("NoSuchBucket", "ContainerNotFound", "bucket doesn't exist"):
		return deniedError("there is no such bucket: check its name, or create it")
	case mentions("no EC2 IMDS role found"): // The instance's role is the last place where the AWS SDK looks.
		return deniedError("no credentials were found: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE")
	case code == gcerrors.NotFound:
		return fmt.Errorf("%s: %w", key, ErrNotFound)
	case code == gcerrors.PermissionDenied || mentions("InvalidAccessKeyId", "SignatureDoesNotMatch"):
		return fmt.Errorf("%s: %w (%s)", key, ErrDenied, text)
	case errors.Is(err, context.Canceled):
		return context.Canceled
	case mentions("credentials"):
		// The server that failed is the one that hands out credentials, so the object store must not be blamed.
		return fmt.Errorf("%s: %s", key, text)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%s: the object store did not answer in time", key)
	case errors.Is(err, io.EOF):
		return fmt.Errorf("%s: the connection was cut", key)
	}

	if request, ok := errors.AsType[*url.Error](err); ok {
		text = request.Err.Error() // The request's URL would only repeat the key.
	}
	return fmt.Errorf("%s: %s", key, text)
}

// lastCause returns the end of an SDK's chain of causes, on one line.
func lastCause(err error) string {
	text := err.Error()
	for _, separator := range []string{"(code=Unknown): ", "request send failed, ", "api error "} {
		if _, rest, found := strings.Cut(text, separator); found {
			text = rest
		}
	}
	return strings.Join(strings.Fields(text), " ")
}
