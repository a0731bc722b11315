package clientconfig

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/jcmturner/gokrb5/v8/client"
	"github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/kerberos"
)

// gssapi is the Kerberos mechanism, which logs in with a keytab.
type gssapi struct {
	user, realm, service string
	keytabPath           string
	config               *config.Config

	mu     sync.Mutex // Also keeps many new connections from each logging in.
	keytab []byte     // What client was made from.
	client *client.Client
}

func readKerberos(p *properties, l login) sasl.Mechanism {
	path := either(p.get("sasl.kerberos.keytab"), l.option("keyTab"))
	principal := either(p.get("sasl.kerberos.principal"), l.option("principal"))
	if !path.set() || !principal.set() {
		p.failf("GSSAPI needs a keytab, and cannot use a ticket cache: set keyTab and principal in sasl.jaas.config, or sasl.kerberos.keytab and sasl.kerberos.principal")
		return nil
	}
	g := &gssapi{
		service:    cmp.Or(either(p.get("sasl.kerberos.service.name"), l.option("serviceName")).text, "kafka"),
		keytabPath: p.path(strings.TrimPrefix(path.text, "FILE:")),
	}
	var err error
	if g.config, err = readKerberosConfig(); err != nil {
		p.failf("%w: set KRB5_CONFIG to the realm's krb5.conf", err)
		return nil
	}
	g.user, g.realm, _ = strings.Cut(principal.text, "@")
	if g.realm = cmp.Or(g.realm, g.config.LibDefaults.DefaultRealm); g.realm == "" {
		p.failf("%s has no realm, and krb5.conf has no default_realm: write it as name@REALM", principal.name)
	}
	if err := g.reload(); err != nil {
		p.failf("%s: %w", path.name, err)
	}
	return g
}

func readKerberosConfig() (*config.Config, error) {
	path := cmp.Or(os.Getenv("KRB5_CONFIG"), "/etc/krb5.conf")
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	parsed, err := config.NewFromString(decodeText(data))
	if _, harmless := errors.AsType[config.UnsupportedDirective](err); err != nil && !harmless {
		return nil, fmt.Errorf("%s is malformed (%s)", path, oneLine(err))
	}
	return parsed, nil
}

// reload makes a new client if the keytab has changed.
func (g *gssapi) reload() error {
	data, err := readFile(g.keytabPath)
	if err != nil {
		return fmt.Errorf("%w: check the path", err)
	}
	if g.client != nil && bytes.Equal(data, g.keytab) {
		return nil
	}
	table := keytab.New()
	if table.Unmarshal(data) != nil { // Its error quotes the keys.
		return fmt.Errorf("%s is not a keytab: export one with kadmin's ktadd", g.keytabPath)
	}
	var held []string
	for _, entry := range table.Entries {
		held = append(held, entry.Principal.String())
	}
	if want := g.user + "@" + g.realm; !slices.Contains(held, want) {
		slices.Sort(held)
		return fmt.Errorf("%s has no key for %s: set the principal to one of %v", g.keytabPath, want, slices.Compact(held))
	}
	if g.client != nil {
		g.client.Destroy()
	}
	// Active Directory does not take part in FAST negotiation.
	g.keytab, g.client = data, client.NewWithKeytab(g.user, g.realm, table, g.config, client.DisablePAFXFAST(true))
	return nil
}

func (*gssapi) Name() string { return "GSSAPI" }

func (g *gssapi) Authenticate(ctx context.Context, addr string) (sasl.Session, []byte, error) {
	ctx, cancel := context.WithTimeout(ctx, credentialTimeout)
	defer cancel()
	type start struct {
		session sasl.Session
		message []byte
		err     error
	}
	started := make(chan start, 1)
	go func() { // The Kerberos library takes no context.
		g.mu.Lock()
		defer g.mu.Unlock()
		if ctx.Err() != nil {
			return
		}
		_ = g.reload() // While the file is being replaced, the old keys serve.
		session, message, err := kerberos.Auth{Client: g.client, Service: g.service}.AsMechanism().Authenticate(ctx, addr)
		started <- start{session, message, g.explain(err, addr)}
	}()
	select {
	case s := <-started:
		return s.session, s.message, s.err
	case <-ctx.Done():
		return nil, nil, transient(ctx.Err(), "the KDC of %s did not answer: check its address in krb5.conf", g.realm)
	}
}

// explain goes by the text, because the library flattens its errors.
func (g *gssapi) explain(err error, addr string) error {
	if err == nil {
		return nil
	}
	has := func(word string) bool { return strings.Contains(err.Error(), word) }
	switch {
	case has("KDC_ERR_S_PRINCIPAL_UNKNOWN"):
		return permanent(err, "the KDC does not know the service %s/%s: check sasl.kerberos.service.name, and use the host name in the broker's principal",
			g.service, hostOf(addr))
	case has("KDC_ERR_C_PRINCIPAL_UNKNOWN"), has("KDC_ERR_CLIENT_REVOKED"):
		return permanent(err, "the KDC does not know %s@%s, or has locked it: check the principal", g.user, g.realm)
	case has("KDC_ERR_PREAUTH_FAILED"), has("Decrypting_Error"), has("matching key not found"):
		return permanent(err, "the KDC refused the key of %s@%s: %s is out of date, so export it again", g.user, g.realm, g.keytabPath)
	case has("Networking_Error"):
		return transient(err, "cannot reach the KDC of %s: check its address in krb5.conf", g.realm)
	}
	return transient(err, "Kerberos login as %s@%s failed (%s): check krb5.conf and the clock", g.user, g.realm, oneLine(err))
}
