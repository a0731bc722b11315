//go:build unix

package kafkatest

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// Realm is the Kerberos realm of every KDC.
const Realm = "KAFKA.TEST"

// A KDC is an MIT Kerberos key distribution center on loopback, with a database of its own. It needs Debian's
// krb5-kdc and krb5-admin-server. If a method goes wrong, it fails the test that started the KDC.
type KDC struct {
	tb  testing.TB
	dir string
}

// kerberosConfig serves both the KDC and its clients. Its arguments are the realm, the KDC's address and the
// KDC's directory.
const kerberosConfig = `[libdefaults]
  default_realm = %[1]s
  dns_lookup_kdc = false
  dns_lookup_realm = false
  dns_canonicalize_hostname = false
  rdns = false

[realms]
  %[1]s = {
    kdc = %[2]s
    kdc_listen = %[2]s
    kdc_tcp_listen = %[2]s
    database_name = %[3]s/principals
    key_stash_file = %[3]s/stash
  }

[logging]
  default = STDERR
`

// StartKDC launches a KDC that lasts as long as the test.
func StartKDC(tb testing.TB) *KDC {
	tb.Helper()
	k := &KDC{tb: tb, dir: tb.TempDir()}
	port, err := reservePort()
	require(k.tb, err)
	require(k.tb, os.WriteFile(k.Config(), fmt.Appendf(nil, kerberosConfig, Realm, port.addr(), k.dir), 0o600))
	k.run("kdb5_util", "create", "-s", "-P", "master-secret")

	// The KDC binds the UDP port too, so the reservation has to go. The KDC's own socket then takes its place.
	port.release()
	server, err := spawn(k.command("krb5kdc", "-n"), filepath.Join(k.dir, "kdc.log"))
	require(k.tb, err)
	tb.Cleanup(func() {
		if tb.Failed() {
			tb.Logf("the log of the KDC ends with:\n%s", server.lastLogLines())
		}
		_ = server.end(syscall.SIGKILL)
	})

	require(k.tb, server.awaitReady(tb.Context(), func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", port.addr())
		if err != nil {
			return err
		}
		return conn.Close()
	}))
	return k
}

// Config returns the path of the realm's krb5.conf.
func (k *KDC) Config() string { return filepath.Join(k.dir, "krb5.conf") }

// Keytab returns the path of a new keytab for a principal, and creates the principal if need be. The keys are new,
// so earlier keytabs of that principal stop working.
func (k *KDC) Keytab(principal string) string {
	k.tb.Helper()
	path := filepath.Join(k.tb.TempDir(), "keytab")
	// With -q, kadmin succeeds even if the principal exists.
	k.run("kadmin.local", "-q", "addprinc -randkey +requires_preauth "+principal)
	k.run("kadmin.local", "ktadd", "-k", path, principal)
	return path
}

func (k *KDC) command(name string, args ...string) *exec.Cmd {
	if _, err := exec.LookPath(name); err != nil {
		name = filepath.Join("/usr/sbin", name) // That directory is not on an ordinary user's PATH.
	}
	cmd := exec.Command(name, args...)
	cmd.Env = append(os.Environ(), "KRB5_CONFIG="+k.Config(), "KRB5_KDC_PROFILE="+k.Config())
	return cmd
}

func (k *KDC) run(name string, args ...string) {
	k.tb.Helper()
	if output, err := k.command(name, args...).CombinedOutput(); err != nil {
		k.tb.Fatalf("%s (from krb5-kdc or krb5-admin-server): %v\n%s", name, err, output)
	}
}
