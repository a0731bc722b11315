package clientconfig

import (
	"context"
	"regexp"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// credentialTimeout bounds a wait on a token endpoint, AWS or a KDC.
const credentialTimeout = 7 * time.Second

const mechanismNames = "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER, AWS_MSK_IAM or GSSAPI"

var mechanismOfModule = map[string]string{
	"plainloginmodule":       "PLAIN",
	"oauthbearerloginmodule": "OAUTHBEARER",
	"iamloginmodule":         "AWS_MSK_IAM",
	"krb5loginmodule":        "GSSAPI",
}

// readSASL returns the mechanism, and what to check if a broker refuses it.
func readSASL(p *properties, broker string) (mechanism sasl.Mechanism, check string) {
	l := readLogin(p)
	stated := p.get("sasl.mechanism")
	name := strings.ToUpper(stated.text)
	if name == "" {
		name = mechanismOfModule[l.module]
	}
	if name == "" && p.values["sasl.kerberos.keytab"].set() {
		name = "GSSAPI"
	}
	handlers := p.get("sasl.login.callback.handler.class").text + " " + p.get("sasl.client.callback.handler.class").text
	const checkIAM = "that the AWS identity may do kafka-cluster:Connect on this cluster"
	switch {
	case p.err != nil:
	case name == "PLAIN", name == "SCRAM-SHA-256", name == "SCRAM-SHA-512":
		return readPassword(p, l, name), "the user name and password"
	case name == "AWS_MSK_IAM":
		return readAWS(p, l, broker).mechanism(), checkIAM
	case name == "OAUTHBEARER" && strings.Contains(strings.ToLower(handlers), "iamoauthbearer"):
		return mskBearer{readAWS(p, l, broker)}, checkIAM
	case name == "OAUTHBEARER":
		return readOAuth(p, l), "the token's issuer, audience and scope, and the extensions"
	case name == "GSSAPI":
		return readKerberos(p, l), "sasl.kerberos.service.name, and that the clocks agree"
	case name == "":
		p.failf("security.protocol asks for SASL, but sasl.mechanism is not set: set it to %s", mechanismNames)
	default:
		p.failf("%s is %s: use %s", stated.name, stated.quoted(), mechanismNames)
	}
	return nil, ""
}

var inQuotes = regexp.MustCompile(`^(".*"|'.*')$`)

func readPassword(p *properties, l login, name string) sasl.Mechanism {
	user := either(p.get("sasl.username"), l.option("username"))
	password := either(p.get("sasl.password"), l.option("password"))
	if !user.set() || !password.set() {
		p.failf("%s needs a user name and a password: set sasl.username and sasl.password, or username and password in sasl.jaas.config", name)
	}
	for _, v := range []value{user, password} {
		if inQuotes.MatchString(v.template) {
			p.warnf("%s is in quotes, which are sent as part of it: remove them, unless that is meant", v.name)
		}
	}
	if name == "PLAIN" {
		return plain.Plain(func(context.Context) (plain.Auth, error) {
			return plain.Auth{User: user.current(), Pass: password.current()}, nil
		})
	}
	isToken := p.flag(l.option("tokenauth"), false) // A delegation token (KIP-48).
	auth := func(context.Context) (scram.Auth, error) {
		return scram.Auth{User: user.current(), Pass: password.current(), IsToken: isToken}, nil
	}
	if name == "SCRAM-SHA-256" {
		return scram.Sha256(auth)
	}
	return scram.Sha512(auth)
}
