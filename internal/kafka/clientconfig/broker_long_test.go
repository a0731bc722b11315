//go:build kafka && long

package clientconfig

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"replicate.example/replicate/internal/testing/kafkatest"
)

func TestOldBrokers(t *testing.T) {
	for _, version := range []string{"2.3.1", "0.10.2.2"} {
		t.Run(version, func(t *testing.T) {
			broker := startSecured(t, kafkatest.SecuredOptions{Version: version})
			wantReads(t, mustLoad(t, broker.Bootstrap()))
			for _, listener := range []kafkatest.Listener{kafkatest.MutualTLS12, kafkatest.SASLPlaintext, kafkatest.SASLTLS} {
				s, err := Load(Sources{File: broker.ReaderProperties(listener)})
				must(t, err)
				wantReads(t, s)
			}
			testMistakes(t, commonMistakes(t, broker))
		})
	}
}

func TestPausedBroker(t *testing.T) {
	cluster := kafkatest.Start(t, kafkatest.Options{})
	s := mustLoad(t, cluster.Bootstrap())
	must(t, cluster.Pause(1))
	wantTransient(t, s.Probe(t.Context()), "accepts connections but does not answer")
	must(t, cluster.Kill(1))
	wantTransient(t, s.Probe(t.Context()), "cannot reach")
}

// A mirror that starts during a restart must wait, so no moment of one may look like a mistake.
func TestRestartIsNoMistake(t *testing.T) {
	broker := kafkatest.StartSecured(t, kafkatest.SecuredOptions{})
	var restarted atomic.Bool
	var probes sync.WaitGroup
	for _, listener := range []kafkatest.Listener{kafkatest.MutualTLS, kafkatest.SASLPlaintext, kafkatest.SASLTLS} {
		s, err := Load(Sources{File: broker.ReaderProperties(listener)})
		must(t, err)
		probes.Go(func() {
			failures := 0
			pace := time.Tick(20 * time.Millisecond)
			for !restarted.Load() {
				err := s.Probe(t.Context())
				if Permanent(err) {
					t.Errorf("%s: %v", listener, err)
				} else if err != nil {
					failures++
				}
				<-pace
			}
			if failures == 0 {
				t.Errorf("%s: no probe saw the outage", listener)
			}
		})
	}
	err := errors.Join(broker.Restart(1), broker.Kill(1), broker.Restart(1))
	restarted.Store(true)
	probes.Wait()
	must(t, err)
}

func TestKerberos(t *testing.T) {
	kdc := kafkatest.StartKDC(t)
	t.Setenv("KRB5_CONFIG", kdc.Config())
	broker := startSecured(t, kafkatest.SecuredOptions{KDC: kdc})
	addr := "SASL_PLAINTEXT://" + broker.ListenerAddr(kafkatest.Kerberos)
	stale := kdc.Keytab(kafkatest.ReaderName)
	keytab := kdc.Keytab(kafkatest.ReaderName) // Making this keytab is what makes the first one stale.
	java := func(keytab, service string) *Settings {
		return mustLoad(t, addr, "sasl.kerberos.service.name="+service, fmt.Sprintf(
			`sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required `+
				`useKeyTab=true storeKey=true keyTab="%s" principal="reader@%s";`,
			keytab, kafkatest.Realm))
	}

	wantReads(t, java(keytab, "kafka"))
	wantReads(t, mustLoad(t, addr, "sasl.mechanisms=GSSAPI",
		"sasl.kerberos.keytab="+keytab, "sasl.kerberos.principal=reader"))
	wantSteadyConnection(t, java(keytab, "kafka"))
	wantPermanent(t, java(keytab, "kafak").Probe(t.Context()), "kafak/localhost", "sasl.kerberos.service.name")

	rotated := java(stale, "kafka")
	wantPermanent(t, rotated.Probe(t.Context()), "out of date")
	must(t, os.Link(keytab, stale+".new"))
	must(t, os.Rename(stale+".new", stale))
	wantReads(t, rotated)

	config, err := os.ReadFile(kdc.Config())
	must(t, err)
	withKDCDown := regexp.MustCompile(`127\.0\.0\.1:\d+`).ReplaceAll(config, []byte(closedPort(t)))
	t.Setenv("KRB5_CONFIG", writeTemp(t, withKDCDown))
	wantTransient(t, java(keytab, "kafka").Probe(t.Context()), "KDC of KAFKA.TEST", "krb5.conf")
}
