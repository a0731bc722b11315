//go:build kafka && long

package archive

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/internal/testing/clitest"
	"replicate.example/replicate/internal/testing/kafkatest"
)

func TestGroupNeedsOnlyRead(t *testing.T) {
	ctx := t.Context()
	broker := kafkatest.StartSecured(t, kafkatest.SecuredOptions{Readable: []string{"orders"}})
	must(t, broker.CreateTopic(ctx, "orders", 1, nil))
	client, err := broker.Client()
	must(t, err)
	must(t, send(client, &kgo.Record{Topic: "orders", Value: []byte("record")}))
	url := "file://" + t.TempDir()
	command := []string{
		"mirror", "-d", t.TempDir(), "-F", broker.ReaderProperties(kafkatest.SASLTLS), "-t", "orders",
		"--archive", url, "--archive-interval", "200ms", "--group", "mirrors",
	}
	refused := clitest.Start(t, command...)
	clitest.Await(t, "the mirror gives up", func() bool { return !refused.Running() })
	if code := refused.Wait().Code; code != 1 {
		t.Fatalf("the mirror exited with %d:\n%s", code, refused.Log())
	}
	requireMentions(t, refused.Log(), `group "mirrors"`, "Read ACL")

	admin := kadm.NewClient(client)
	read := kadm.NewACLs().Allow("User:" + kafkatest.ReaderName).AllowHosts("*").Groups("mirrors").
		ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpRead)
	created, err := admin.CreateACLs(ctx, read)
	for _, result := range created {
		err = errors.Join(err, result.Err)
	}
	must(t, err)
	clitest.Await(t, "the ACL is in force", func() bool {
		described, err := admin.DescribeACLs(ctx, read)
		return err == nil && len(described[0].Described) > 0
	})
	await(t, "the record is archived", []*mirror{{Process: clitest.Start(t, command...)}}, func() bool {
		archived := positions(t, "--archive", url)
		return len(archived) == 1 && archived[0].End == 1
	})
}
