package serve

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestWritesAreRefused(t *testing.T) {
	f := newFixture(t, data(0, 0, 0, "a")).serveLive()
	ctx := f.context()
	admin := kadm.NewClient(f.client())
	wantRefusal := func(what string, got error, want *kerr.Error) {
		t.Helper()
		if !errors.Is(got, want) {
			t.Errorf("%s: got %v, want %v", what, got, want)
		}
	}

	_, err := admin.CreateTopic(ctx, 1, 1, nil, "new")
	wantRefusal("creating a topic", err, kerr.PolicyViolation)

	_, err = admin.DeleteTopic(ctx, orders)
	wantRefusal("deleting a topic", err, kerr.PolicyViolation)

	var deleteBefore kadm.Offsets
	deleteBefore.AddOffset(orders, 0, 1, -1)
	deleted, err := admin.DeleteRecords(ctx, deleteBefore)
	must(t, err)
	wantRefusal("deleting records", deleted.Error(), kerr.PolicyViolation)

	err = f.client().ProduceSync(ctx, &kgo.Record{Topic: orders}).FirstErr()
	wantRefusal("producing", err, kerr.PolicyViolation)

	err = f.client(kgo.TransactionalID("t")).BeginTransaction()
	wantRefusal("beginning a transaction", err, kerr.TransactionalIDAuthorizationFailed)

	unacknowledged := f.dial()
	unacknowledged.send(&kmsg.ProduceRequest{Version: 7, Acks: 0})
	unacknowledged.wantClosed()

	equal(t, "values", f.consume(0, readUncommitted, ampleBytes), "a0")
}
