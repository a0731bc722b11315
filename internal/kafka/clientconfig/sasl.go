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

// credentialTimeout bounds a wait on a token endpoint, on AWS or on a Kerberos KDC.
const credentialTimeout = 7 * time.Second

// These are the values of sasl.mechanism.
const (
	mechanismPlain       = "PLAIN"
	mechanismSCRAMSHA256 = "SCRAM-SHA-256"
	mechanismSCRAMSHA512 = "SCRAM-SHA-512"
	mechanismOAuthBearer = "OAUTHBEARER"
	mechanismMSKIAM      = "AWS_MSK_IAM"
	mechanismGSSAPI      = "GSSAPI"

	supportedMechanisms = "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER, AWS_MSK_IAM or GSSAPI"
)

// mechanismOfLoginModule lacks ScramLoginModule, whose name does not say which hash to use.
var mechanismOfLoginModule = map[string]string{
	"plainloginmodule":       mechanismPlain,
	"oauthbearerloginmodule": mechanismOAuthBearer,
	"iamloginmodule":         mechanismMSKIAM,
	"krb5loginmodule":        mechanismGSSAPI,
}

// readSASL returns the mechanism, and what the user should check if a broker refuses the mechanism's credentials.
// The name of firstBroker may tell the AWS region.
func readSASL(props *properties, firstBroker string) (mechanism sasl.Mechanism, checkOnRefusal string) {
	jaas := readJAAS(props)
	stated := props.get("sasl.mechanism")
	name := strings.ToUpper(stated.text)
	if name == "" {
		name = impliedMechanism(props, jaas)
	}
	hasMSKHandler := readHasMSKCallbackHandler(props)
	if props.err != nil {
		return nil, ""
	}

	const checkIAMPolicy = "that the AWS identity may do kafka-cluster:Connect on this cluster"
	switch name {
	case mechanismPlain, mechanismSCRAMSHA256, mechanismSCRAMSHA512:
		return readPasswordMechanism(props, jaas, name), "the user name and password"
	case mechanismMSKIAM:
		return newMSKIAM(readAWSIdentity(props, jaas, firstBroker)), checkIAMPolicy
	case mechanismOAuthBearer:
		if hasMSKHandler {
			return mskOAuthBearer{identity: readAWSIdentity(props, jaas, firstBroker)}, checkIAMPolicy
		}
		return readOAuth(props, jaas), "the token's issuer, audience and scope, and the extensions"
	case mechanismGSSAPI:
		return readKerberos(props, jaas), "sasl.kerberos.service.name, and that the clocks agree"
	case "":
		props.failf("security.protocol asks for SASL, but sasl.mechanism is not set: set it to %s", supportedMechanisms)
	default:
		props.failf("%s is %s: use %s", stated.label, quoteWord(stated.text), supportedMechanisms)
	}
	return nil, ""
}

// impliedMechanism returns the mechanism that the other settings call for, or "" if they do not tell.
func impliedMechanism(props *properties, jaas jaasEntry) string {
	if name, ok := mechanismOfLoginModule[jaas.loginModule]; ok {
		return name
	}
	if props.byKey["sasl.kerberos.keytab"].isSet() {
		return mechanismGSSAPI
	}
	return ""
}

// readHasMSKCallbackHandler reports whether the settings name Amazon's IAMOAuthBearerLoginCallbackHandler. The
// class cannot run here, but its name is the only sign that OAUTHBEARER's tokens are to be signed with IAM.
func readHasMSKCallbackHandler(props *properties) bool {
	loginHandler := props.get("sasl.login.callback.handler.class").text
	clientHandler := props.get("sasl.client.callback.handler.class").text
	return strings.Contains(strings.ToLower(loginHandler+" "+clientHandler), "iamoauthbearer")
}

var enclosedInQuotes = regexp.MustCompile(`^(".*"|'.*')$`)

// readPasswordMechanism returns PLAIN or one of the SCRAM mechanisms. Each authentication resolves the user name
// and the password again, so that they can be rotated.
func readPasswordMechanism(props *properties, jaas jaasEntry, name string) sasl.Mechanism {
	user := preferred(props.get("sasl.username"), jaas.option("username"))
	password := preferred(props.get("sasl.password"), jaas.option("password"))
	if !user.isSet() || !password.isSet() {
		props.failf("%s needs a user name and a password: "+
			"set sasl.username and sasl.password, or username and password in sasl.jaas.config", name)
	}
	for _, prop := range []property{user, password} {
		if enclosedInQuotes.MatchString(prop.template) {
			props.warnf("%s is in quotes, which are sent as part of it: remove them, unless that is meant", prop.label)
		}
	}

	if name == mechanismPlain {
		return plain.Plain(func(context.Context) (plain.Auth, error) {
			return plain.Auth{User: user.current(), Pass: password.current()}, nil
		})
	}

	isDelegationToken := props.parseBool(jaas.option("tokenauth"), false) // KIP-48.
	credentials := func(context.Context) (scram.Auth, error) {
		return scram.Auth{User: user.current(), Pass: password.current(), IsToken: isDelegationToken}, nil
	}
	if name == mechanismSCRAMSHA256 {
		return scram.Sha256(credentials)
	}
	return scram.Sha512(credentials)
}
