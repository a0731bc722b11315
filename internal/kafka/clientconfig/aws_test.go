package clientconfig

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The two forms, as Amazon's documentation writes them. OPTIONS stands for JAAS options.
var mskForms = map[string]string{
	"AWS_MSK_IAM": `
		sasl.mechanism = AWS_MSK_IAM
		sasl.jaas.config = software.amazon.msk.auth.iam.IAMLoginModule required OPTIONS;
		sasl.client.callback.handler.class = software.amazon.msk.auth.iam.IAMClientCallbackHandler`,
	"OAUTHBEARER": `
		sasl.mechanism=OAUTHBEARER
		sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required OPTIONS;
		sasl.login.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler
		sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler`,
}

// verifyMSK checks a Signature Version 4 as MSK would, where the secret of
// access key K is K-secret. It returns "key region session-token".
func verifyMSK(message []byte) (string, error) {
	host, query, err := parseMSKMessage(message)
	if err != nil {
		return "", err
	}
	signature := query.Get("X-Amz-Signature")
	query.Del("X-Amz-Signature")
	accessKey, scope, _ := strings.Cut(query.Get("X-Amz-Credential"), "/")
	scopeParts := strings.Split(scope, "/") // The date, the region, the service, and "aws4_request".

	canonicalRequest := fmt.Appendf(nil, "GET\n/\n%s\nhost:%s\n\nhost\n%x", query.Encode(), host, sha256.Sum256(nil))
	stringToSign := fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x",
		query.Get("X-Amz-Date"), scope, sha256.Sum256(canonicalRequest))
	digest := []byte("AWS4" + accessKey + "-" + secret)
	for _, part := range append(scopeParts, stringToSign) {
		mac := hmac.New(sha256.New, digest)
		mac.Write([]byte(part))
		digest = mac.Sum(nil)
	}

	isSigned := fmt.Sprintf("%x", digest) == signature
	if !isSigned || scopeParts[2] != "kafka-cluster" || query.Get("Action") != "kafka-cluster:Connect" {
		return "", errors.New("access denied")
	}
	return strings.TrimSpace(accessKey + " " + scopeParts[1] + " " + query.Get("X-Amz-Security-Token")), nil
}

// parseMSKMessage returns the signed request in the first SASL message of either form.
func parseMSKMessage(message []byte) (host string, query url.Values, err error) {
	if token, isBearer := strings.CutPrefix(string(message), "n,,\x01auth=Bearer "); isBearer {
		decoded, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(token, "\x01"))
		if err != nil {
			return "", nil, err
		}
		signedURL, err := url.Parse(string(decoded))
		if err != nil {
			return "", nil, err
		}
		query = signedURL.Query()
		query.Del("User-Agent")
		return signedURL.Host, query, nil
	}

	var fields map[string]string
	if err := json.Unmarshal(message, &fields); err != nil {
		return "", nil, err
	}
	query = url.Values{}
	for _, name := range []string{
		"Action", "X-Amz-Algorithm", "X-Amz-Credential", "X-Amz-Date", "X-Amz-Expires",
		"X-Amz-Security-Token", "X-Amz-SignedHeaders", "X-Amz-Signature",
	} {
		if text, ok := fields[strings.ToLower(name)]; ok {
			query.Set(name, text)
		}
	}
	return fields["host"], query, nil
}

// startMSK returns the address of a fake broker that verifies IAM signatures, and who last signed in.
func startMSK(t *testing.T, mechanism string) (string, *atomic.Pointer[string]) {
	cluster, addr := startFake(t)
	var signedIn atomic.Pointer[string]
	cluster.ControlKey(kmsg.SASLHandshake.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		resp := req.ResponseKind().(*kmsg.SASLHandshakeResponse)
		resp.SupportedMechanisms = []string{mechanism}
		if req.(*kmsg.SASLHandshakeRequest).Mechanism != mechanism {
			resp.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		}
		return resp, nil, true
	})
	cluster.ControlKey(kmsg.SASLAuthenticate.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		resp := req.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		who, err := verifyMSK(req.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes)
		signedIn.Store(&who)
		if err != nil {
			resp.ErrorCode = kerr.SaslAuthenticationFailed.Code
			resp.ErrorMessage = new(err.Error())
		} else if mechanism == "AWS_MSK_IAM" {
			resp.SASLAuthBytes = []byte(`{"version":"2020_10_22"}`)
		}
		return resp, nil, true
	})
	return addr, &signedIn
}

// startSTS lets the access key ENV assume the role "mirror".
func startSTS(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		isRightRole := strings.HasSuffix(r.FormValue("RoleArn"), ":role/mirror")
		isRightKey := strings.Contains(r.Header.Get("Authorization"), "Credential=ENV/")
		if !isRightRole || !isRightKey {
			w.WriteHeader(http.StatusForbidden)
			fmt.Fprint(w, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>no</Message></Error></ErrorResponse>")
			return
		}
		expiry := time.Now().Add(time.Hour).UTC().Format(time.RFC3339)
		fmt.Fprintf(w, `<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>ROLE</AccessKeyId>
			<SecretAccessKey>ROLE-%s</SecretAccessKey><SessionToken>%s+%s</SessionToken><Expiration>%s</Expiration>
			</Credentials></AssumeRoleResult></AssumeRoleResponse>`,
			secret, r.FormValue("RoleSessionName"), r.FormValue("ExternalId"), expiry)
	}))
	t.Cleanup(server.Close)
	t.Setenv("AWS_ENDPOINT_URL_STS", server.URL)
}

func TestMSK(t *testing.T) {
	for mechanism, form := range mskForms {
		t.Run(mechanism, func(t *testing.T) {
			startSTS(t)
			t.Setenv("AWS_REGION", "eu-west-1")
			t.Setenv("AWS_ACCESS_KEY_ID", "ENV")
			t.Setenv("AWS_SECRET_ACCESS_KEY", "ENV-"+secret)
			t.Setenv("AWS_SHARED_CREDENTIALS_FILE", writeTemp(t,
				"[backup]\naws_access_key_id=PROFILE\naws_secret_access_key=PROFILE-"+secret+
					"\n[script]\ncredential_process=echo "+secret))
			addr, signedIn := startMSK(t, mechanism)
			load := func(options string) (*Settings, error) {
				return loadLines(t, "SASL_PLAINTEXT://"+addr, strings.Replace(form, "OPTIONS", options, 1))
			}
			probeWith := func(options string) error {
				s, err := load(options)
				must(t, err)
				return s.Probe(t.Context())
			}

			const assumeMirrorRole = `awsRoleArn="arn:aws:iam::1:role/mirror" ` +
				`awsRoleSessionName="nightly" awsRoleExternalId="x1"`
			for options, want := range map[string]string{
				"":                        "ENV eu-west-1",
				`awsProfileName="backup"`: "PROFILE eu-west-1",
				assumeMirrorRole:          "ROLE eu-west-1 nightly+x1",
			} {
				must(t, probeWith(options))
				if got := *signedIn.Load(); got != want {
					t.Errorf("%q signed in as %q, want %q", options, got, want)
				}
			}

			// The broker's name outranks AWS_REGION. Signing does not connect to it.
			s, err := load("")
			must(t, err)
			const brokerInSydney = "b-1.demo.abc123.c2.kafka.ap-southeast-2.amazonaws.com:9098"
			_, message, err := s.mechanism.Authenticate(t.Context(), brokerInSydney)
			must(t, err)
			if who, err := verifyMSK(message); who != "ENV ap-southeast-2" {
				t.Errorf("signed in as %q: %v", who, err)
			}

			_, err = load(`awsProfileName="absent"`)
			wantPermanent(t, err, "absent", "awsProfileName")
			wantPermanent(t, probeWith(`awsRoleArn="arn:aws:iam::1:role/admin"`), "AccessDenied", "awsRoleArn")
			wantTransient(t, probeWith(`awsProfileName="script"`), "credential_process")
			t.Setenv("AWS_REGION", "")
			wantPermanent(t, probeWith(""), "set AWS_REGION")
			t.Setenv("AWS_REGION", "eu-west-1")
			t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong-"+secret)
			wantPermanent(t, probeWith(""), "access denied", "kafka-cluster:Connect")
			t.Setenv("AWS_ACCESS_KEY_ID", "")
			wantTransient(t, probeWith(""), "found no AWS credentials", "AWS_PROFILE")
		})
	}
}
