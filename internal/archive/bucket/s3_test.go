//go:build kafka

// This test needs no Kafka, but every test that needs a real server has that tag.

package bucket

import (
	"crypto/rand"
	"io"
	"net/url"
	"strings"
	"testing"

	"replicate.example/replicate/internal/testing/s3test"
)

func TestS3(t *testing.T) {
	s3test.UseCredentials()
	server := s3test.Start(t)
	newLocation := func(*testing.T) string { return server.URL(rand.Text()) }
	testContract(t, newLocation, func(t *testing.T, location string) []string {
		u, err := url.Parse(location)
		must(t, err)
		return server.Unfinished(t, u.Path[1:])
	})

	t.Setenv("AWS_MAX_ATTEMPTS", "1")
	cut := server.Proxy(t)
	cut.Always(s3test.Drop)
	location := server.URL("errors")
	for name, c := range map[string]struct {
		location, variable, value string
		kind                      error
		phrase                    string
	}{
		"wrong secret":   {location, "AWS_SECRET_ACCESS_KEY", "wrong", ErrDenied, "SignatureDoesNotMatch"},
		"unknown key":    {location, "AWS_ACCESS_KEY_ID", "wrong", ErrDenied, "InvalidAccessKeyId"},
		"no credentials": {location, "AWS_ACCESS_KEY_ID", "", ErrDenied, "AWS_ACCESS_KEY_ID"},
		"no such bucket": {strings.Replace(location, s3test.Bucket, "absent", 1), "", "", ErrDenied, "no such bucket"},
		"outage":         {cut.URL("errors"), "", "", nil, "the connection was cut"},
	} {
		t.Run(name, func(t *testing.T) {
			if c.variable != "" {
				t.Setenv(c.variable, c.value)
			}
			b := open(t, c.location)
			_, err := b.Open(t.Context(), "key")
			requireError(t, err, c.kind, c.phrase)
			if name == "no such bucket" {
				return // SeaweedFS makes a bucket for whoever writes.
			}
			_, err = b.List(t.Context(), "dir")
			requireError(t, err, c.kind, c.phrase)
			requireError(t, put(t, b, "key", []byte("small")), c.kind, c.phrase)
			requireError(t, put(t, b, "key", make([]byte, large)), c.kind, c.phrase)
		})
	}

	t.Run("a failed part leaves no others behind", func(t *testing.T) {
		proxy := server.Proxy(t)
		proxy.Intercept(func(r s3test.Request) s3test.Fate {
			if r.Kind == s3test.Part {
				return s3test.LoseReply
			}
			return s3test.Pass
		})
		b := open(t, proxy.URL("parts"))
		requireError(t, b.Create(t.Context(), "segment", func(w io.Writer) error {
			_, err := w.Write(make([]byte, 3*large))
			return err
		}), nil, "segment")
		if left := server.Unfinished(t, "parts"); len(left) > 0 {
			t.Fatalf("the write left %q", left)
		}
	})
}
