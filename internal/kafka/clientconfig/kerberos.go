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

// gssapi is the Kerberos mechanism, which logs in to the realm's key distribution center (KDC) with a keytab.
//
// All connections share one Kerberos client, and so its tickets. The keytab is read again for each
// authentication, and a keytab that has changed gets a new client, so that keys can be rotated without a restart.
type gssapi struct {
	user, realm string
	service     string // The first part of the brokers' principal, service/host@realm.
	keytabPath  string
	realmConfig *config.Config

	mu         sync.Mutex // Held during a login too, which keeps many new connections from each logging in.
	client     *client.Client
	keytabData []byte // What client was made from.
}

func readKerberos(props *properties, jaas jaasEntry) sasl.Mechanism {
	keytabPath := preferred(props.get("sasl.kerberos.keytab"), jaas.option("keyTab"))
	principal := preferred(props.get("sasl.kerberos.principal"), jaas.option("principal"))
	if !keytabPath.isSet() || !principal.isSet() {
		props.failf("GSSAPI needs a keytab, and cannot use a ticket cache: " +
			"set keyTab and principal in sasl.jaas.config, or sasl.kerberos.keytab and sasl.kerberos.principal")
		return nil
	}
	service := preferred(props.get("sasl.kerberos.service.name"), jaas.option("serviceName"))

	realmConfig, err := readKerberosConfig()
	if err != nil {
		props.failf("%w: set KRB5_CONFIG to the realm's krb5.conf", err)
		return nil
	}
	user, realm, _ := strings.Cut(principal.text, "@")
	realm = cmp.Or(realm, realmConfig.LibDefaults.DefaultRealm)
	if realm == "" {
		props.failf("%s has no realm, and krb5.conf has no default_realm: write it as name@REALM", principal.label)
	}

	mechanism := &gssapi{
		user:        user,
		realm:       realm,
		service:     cmp.Or(service.text, "kafka"),
		keytabPath:  props.locate(strings.TrimPrefix(keytabPath.text, "FILE:")),
		realmConfig: realmConfig,
	}
	if err := mechanism.reloadKeytab(); err != nil {
		props.failf("%s: %w", keytabPath.label, err)
	}
	return mechanism
}

func readKerberosConfig() (*config.Config, error) {
	path := cmp.Or(os.Getenv("KRB5_CONFIG"), "/etc/krb5.conf")
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}

	// The library reports a directive that it does not support, but still returns the rest of the file.
	parsed, err := config.NewFromString(decodeText(data))
	_, onlySkippedDirective := errors.AsType[config.UnsupportedDirective](err)
	if err != nil && !onlySkippedDirective {
		return nil, fmt.Errorf("%s is malformed (%s)", path, oneLine(err))
	}
	return parsed, nil
}

// reloadKeytab makes a new client if the keytab has changed. On failure the old client stays. Once the mechanism
// is in use, the caller must hold mu.
func (g *gssapi) reloadKeytab() error {
	data, err := readFile(g.keytabPath)
	if err != nil {
		return fmt.Errorf("%w: check the path", err)
	}
	if g.client != nil && bytes.Equal(data, g.keytabData) {
		return nil
	}
	keys, err := g.parseKeytab(data)
	if err != nil {
		return err
	}

	if g.client != nil {
		g.client.Destroy()
	}
	// Active Directory does not take part in FAST negotiation.
	g.client = client.NewWithKeytab(g.user, g.realm, keys, g.realmConfig, client.DisablePAFXFAST(true))
	g.keytabData = data
	return nil
}

// parseKeytab requires a key for the user's principal.
func (g *gssapi) parseKeytab(data []byte) (*keytab.Keytab, error) {
	keys := keytab.New()
	if err := keys.Unmarshal(data); err != nil {
		// The library's error is left out, because it quotes the keys.
		return nil, fmt.Errorf("%s is not a keytab: export one with kadmin's ktadd", g.keytabPath)
	}

	var principals []string
	for _, entry := range keys.Entries {
		principals = append(principals, entry.Principal.String())
	}
	if !slices.Contains(principals, g.principal()) {
		slices.Sort(principals)
		return nil, fmt.Errorf("%s has no key for %s: set the principal to one of %v",
			g.keytabPath, g.principal(), slices.Compact(principals))
	}
	return keys, nil
}

func (g *gssapi) principal() string { return g.user + "@" + g.realm }

func (*gssapi) Name() string { return mechanismGSSAPI }

func (g *gssapi) Authenticate(ctx context.Context, addr string) (sasl.Session, []byte, error) {
	ctx, cancel := context.WithTimeout(ctx, credentialTimeout)
	defer cancel()

	// The Kerberos library takes no context, so the login runs in a goroutine that can be left behind.
	type outcome struct {
		session      sasl.Session
		firstMessage []byte
		err          error
	}
	done := make(chan outcome, 1)
	go func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if ctx.Err() != nil {
			return // The caller gave up while an earlier login held the lock.
		}

		_ = g.reloadKeytab() // While the file is being replaced, the old keys serve.
		mechanism := kerberos.Auth{Client: g.client, Service: g.service}.AsMechanism()
		session, firstMessage, err := mechanism.Authenticate(ctx, addr)
		done <- outcome{session: session, firstMessage: firstMessage, err: g.explain(err, addr)}
	}()

	select {
	case login := <-done:
		return login.session, login.firstMessage, login.err
	case <-ctx.Done():
		return nil, nil, transient(ctx.Err(), "the KDC of %s did not answer: check its address in krb5.conf", g.realm)
	}
}

// explain goes by an error's text, because the library flattens its errors into strings. It returns nil for nil.
func (g *gssapi) explain(err error, addr string) error {
	if err == nil {
		return nil
	}
	mentions := func(phrase string) bool { return strings.Contains(err.Error(), phrase) }
	switch {
	case mentions("KDC_ERR_S_PRINCIPAL_UNKNOWN"):
		return permanent(err, "the KDC does not know the service %s/%s: "+
			"check sasl.kerberos.service.name, and use the host name in the broker's principal", g.service, hostOf(addr))
	case mentions("KDC_ERR_C_PRINCIPAL_UNKNOWN"), mentions("KDC_ERR_CLIENT_REVOKED"):
		return permanent(err, "the KDC does not know %s, or has locked it: check the principal", g.principal())
	case mentions("KDC_ERR_PREAUTH_FAILED"), mentions("Decrypting_Error"), mentions("matching key not found"):
		return permanent(err, "the KDC refused the key of %s: %s is out of date, so export it again",
			g.principal(), g.keytabPath)
	case mentions("Networking_Error"):
		return transient(err, "cannot reach the KDC of %s: check its address in krb5.conf", g.realm)
	}
	return transient(err, "Kerberos login as %s failed (%s): check krb5.conf and the clock", g.principal(), oneLine(err))
}
