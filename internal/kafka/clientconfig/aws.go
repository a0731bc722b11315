package clientconfig

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"net/http"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	signer "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/logging"
	"github.com/twmb/franz-go/pkg/sasl"
	saslaws "github.com/twmb/franz-go/pkg/sasl/aws"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
)

// An awsIdentity signs in to Amazon MSK with IAM.
type awsIdentity struct {
	credentials aws.CredentialsProvider
	region      string // For brokers whose names hold none. May be empty.
}

// Credentials are renewed this long before they expire, so that a new session outlasts the old one.
func renewEarly(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = 5 * time.Minute }

func readAWS(p *properties, l login, broker string) awsIdentity {
	options := []func(*config.LoadOptions) error{
		config.WithSharedConfigProfile(l.option("awsProfileName").text),
		config.WithDefaultRegion(regionOf(broker)),
		config.WithCredentialsCacheOptions(renewEarly),
		config.WithLogger(logging.Nop{}),
	}
	if key := l.option("awsRoleAccessKeyId").text; key != "" {
		options = append(options, config.WithCredentialsProvider(credentials.NewStaticCredentialsProvider(
			key, l.option("awsRoleSecretAccessKey").text, l.option("awsRoleSessionToken").text)))
	}
	loaded, err := config.LoadDefaultConfig(context.Background(), options...)
	if err != nil {
		p.failf("cannot load the AWS configuration (%s): check awsProfileName, AWS_PROFILE and ~/.aws/config", oneLine(err))
		return awsIdentity{}
	}
	identity := awsIdentity{credentials: loaded.Credentials, region: loaded.Region}
	if role := l.option("awsRoleArn").text; role != "" {
		loaded.Region = cmp.Or(l.option("awsStsRegion").text, loaded.Region)
		assumed := stscreds.NewAssumeRoleProvider(sts.NewFromConfig(loaded), role, func(o *stscreds.AssumeRoleOptions) {
			o.RoleSessionName = cmp.Or(l.option("awsRoleSessionName").text, "replicate")
			if id := l.option("awsRoleExternalId").text; id != "" {
				o.ExternalID = &id
			}
		})
		identity.credentials = aws.NewCredentialsCache(assumed, renewEarly)
	}
	return identity
}

func (a awsIdentity) retrieve(ctx context.Context) (aws.Credentials, error) {
	ctx, cancel := context.WithTimeout(ctx, credentialTimeout)
	defer cancel()
	found, err := a.credentials.Retrieve(ctx)
	if err == nil {
		return found, nil
	}
	if _, ok := errors.AsType[*processcreds.ProviderError](err); ok { // Its text quotes the process's output.
		return found, transient(nil, "the AWS profile's credential_process gave no credentials: run it by hand to see why")
	}
	var reply interface{ HTTPStatusCode() int }
	if errors.As(err, &reply) && reply.HTTPStatusCode() == http.StatusForbidden {
		return found, permanent(nil, "AWS refused to issue credentials (%s): check awsRoleArn and the role's trust policy", oneLine(err))
	}
	return found, transient(nil, "found no AWS credentials (%s): set AWS_PROFILE or AWS_ACCESS_KEY_ID, or attach a role", oneLine(err))
}

var regionInName = regexp.MustCompile(`\.([a-z]+(?:-[a-z]+)+-\d+)\.(?:amazonaws\.|api\.aws)`)

func regionOf(addr string) string {
	if match := regionInName.FindStringSubmatch(strings.ToLower(addr)); match != nil {
		return match[1]
	}
	return ""
}

func errNoRegion(addr string) error {
	return permanent(nil, "cannot tell the AWS region from the broker's name %s: set AWS_REGION", addr)
}

func (a awsIdentity) mechanism() sasl.Mechanism {
	return mskIAM{saslaws.ManagedStreamingIAM(func(ctx context.Context) (saslaws.Auth, error) {
		found, err := a.retrieve(ctx)
		return saslaws.Auth{
			AccessKey: found.AccessKeyID, SecretKey: found.SecretAccessKey, SessionToken: found.SessionToken, UserAgent: "replicate",
		}, err
	})}
}

// mskIAM is the AWS_MSK_IAM mechanism.
type mskIAM struct{ sasl.Mechanism }

func (m mskIAM) Authenticate(ctx context.Context, addr string) (sasl.Session, []byte, error) {
	session, message, err := m.Mechanism.Authenticate(ctx, addr)
	if _, explained := errors.AsType[*problem](err); err != nil && !explained && os.Getenv("AWS_REGION") == "" {
		err = errNoRegion(addr) // Signing has no other way to fail.
	}
	return session, message, err
}

// mskBearer is MSK's form of OAUTHBEARER, whose token is a presigned URL.
type mskBearer struct{ awsIdentity }

func (mskBearer) Name() string { return "OAUTHBEARER" }

func (m mskBearer) Authenticate(ctx context.Context, addr string) (sasl.Session, []byte, error) {
	region := cmp.Or(regionOf(addr), m.region)
	if region == "" {
		return nil, nil, errNoRegion(addr)
	}
	found, err := m.retrieve(ctx)
	if err != nil {
		return nil, nil, err
	}
	// The request is only signed, never sent.
	request, err := http.NewRequestWithContext(ctx, http.MethodGet,
		"https://kafka."+region+".amazonaws.com/?Action=kafka-cluster%3AConnect&X-Amz-Expires=900", nil)
	if err != nil {
		return nil, nil, err
	}
	emptyBody := sha256.Sum256(nil)
	signed, _, err := signer.NewSigner().PresignHTTP(ctx, found, request, hex.EncodeToString(emptyBody[:]), "kafka-cluster", region, time.Now())
	if err != nil {
		return nil, nil, err
	}
	token := base64.RawURLEncoding.EncodeToString([]byte(signed + "&User-Agent=replicate"))
	return oauth.Auth{Token: token}.AsMechanism().Authenticate(ctx, addr)
}
