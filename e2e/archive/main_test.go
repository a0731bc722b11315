//go:build kafka

package archive

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"replicate.example/replicate/internal/testing/clitest"
	"replicate.example/replicate/internal/testing/kafkatest"
	"replicate.example/replicate/internal/testing/s3test"
)

// The servers start when a test first needs them. A test that pauses a broker must not be parallel.
var (
	brokers  *kafkatest.Cluster
	objects  *s3test.Server
	kafkaDir string
)

var launch = sync.OnceValue(func() (err error) {
	objects, err = s3test.Launch(context.Background())
	if err != nil {
		return err
	}
	kafkaDir, err = os.MkdirTemp("", "replicate-e2e-")
	if err != nil {
		return err
	}
	// The session is long enough that a busy machine causes no election of its own.
	options := kafkatest.Options{Brokers: 2, SessionTimeout: 9 * time.Second}
	brokers, err = kafkatest.Launch(context.Background(), kafkaDir, options)
	return err
})

func TestMain(m *testing.M) {
	s3test.UseCredentials()
	code := clitest.Main(m)
	if objects != nil {
		objects.Close()
	}
	if brokers != nil {
		brokers.Close()
	}
	if code != 0 && kafkaDir != "" {
		fmt.Println("the brokers' logs are in", kafkaDir)
	} else {
		_ = os.RemoveAll(kafkaDir)
	}
	os.Exit(code)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func requireMentions(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Fatalf("%q is missing from:\n%s", phrase, text)
		}
	}
}

// requireSame names the first difference, because the texts can be long. Two empty texts would prove nothing.
func requireSame(t *testing.T, what, got, want string) {
	t.Helper()
	if want == "" {
		t.Fatalf("%s: there is nothing to compare with", what)
	}
	if got == want {
		return
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	from := max(0, at-80)
	t.Fatalf("%s: %d bytes, want %d; they part at %d\n got: %.300q\nwant: %.300q",
		what, len(got), len(want), at, got[from:], want[from:])
}
