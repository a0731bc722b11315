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

// Amazon MSK takes IAM credentials in two forms: its own mechanism AWS_MSK_IAM, and OAUTHBEARER. In both, the
// client signs a request for the action kafka-cluster:Connect, and hands the signature to the broker.

// awsClientName is the user agent, and the default name of an assumed role's session.
const awsClientName = "replicate"

// An awsIdentity is whom to sign in as.
type awsIdentity struct {
	credentials aws.CredentialsProvider
	region      string // For a broker whose name holds no region. It may be empty.
}

// readAWSIdentity takes the JAAS options of Amazon's IAMLoginModule, and the rest from the AWS SDK's default chain.
func readAWSIdentity(props *properties, jaas jaasEntry, firstBroker string) awsIdentity {
	options := []func(*config.LoadOptions) error{
		config.WithSharedConfigProfile(jaas.option("awsProfileName").text),
		config.WithDefaultRegion(regionOfBroker(firstBroker)),
		config.WithCredentialsCacheOptions(renewEarly),
		config.WithLogger(logging.Nop{}),
	}
	if accessKeyID := jaas.option("awsRoleAccessKeyId").text; accessKeyID != "" {
		static := credentials.NewStaticCredentialsProvider(
			accessKeyID, jaas.option("awsRoleSecretAccessKey").text, jaas.option("awsRoleSessionToken").text)
		options = append(options, config.WithCredentialsProvider(static))
	}
	sdkConfig, err := config.LoadDefaultConfig(context.Background(), options...)
	if err != nil {
		props.failf("cannot load the AWS configuration (%s): check awsProfileName, AWS_PROFILE and ~/.aws/config",
			oneLine(err))
		return awsIdentity{}
	}

	identity := awsIdentity{credentials: sdkConfig.Credentials, region: sdkConfig.Region}
	if roleARN := jaas.option("awsRoleArn").text; roleARN != "" {
		identity.credentials = assumeRole(sdkConfig, roleARN, jaas)
	}
	return identity
}

// assumeRole returns a provider that trades the credentials of sdkConfig for the role's, when it is first asked.
func assumeRole(sdkConfig aws.Config, roleARN string, jaas jaasEntry) aws.CredentialsProvider {
	sdkConfig.Region = cmp.Or(jaas.option("awsStsRegion").text, sdkConfig.Region)
	describeSession := func(options *stscreds.AssumeRoleOptions) {
		options.RoleSessionName = cmp.Or(jaas.option("awsRoleSessionName").text, awsClientName)
		if externalID := jaas.option("awsRoleExternalId").text; externalID != "" {
			options.ExternalID = &externalID
		}
	}
	provider := stscreds.NewAssumeRoleProvider(sts.NewFromConfig(sdkConfig), roleARN, describeSession)
	return aws.NewCredentialsCache(provider, renewEarly)
}

// renewEarly has credentials renewed well before they expire, so that a new SASL session outlasts the old one.
func renewEarly(options *aws.CredentialsCacheOptions) {
	options.ExpiryWindow = 5 * time.Minute
}

// retrieve returns credentials that are good now, or an explained error.
func (a awsIdentity) retrieve(ctx context.Context) (aws.Credentials, error) {
	ctx, cancel := context.WithTimeout(ctx, credentialTimeout)
	defer cancel()

	keys, err := a.credentials.Retrieve(ctx)
	if err != nil {
		return aws.Credentials{}, explainAWSCredentials(err)
	}
	return keys, nil
}

func explainAWSCredentials(err error) error {
	if _, ok := errors.AsType[*processcreds.ProviderError](err); ok {
		// The error's text is left out, because it quotes the output of the process.
		return transient(nil, "the AWS profile's credential_process gave no credentials: run it by hand to see why")
	}

	var response interface{ HTTPStatusCode() int }
	if errors.As(err, &response) && response.HTTPStatusCode() == http.StatusForbidden {
		return permanent(nil, "AWS refused to issue credentials (%s): check awsRoleArn and the role's trust policy",
			oneLine(err))
	}
	return transient(nil, "found no AWS credentials (%s): set AWS_PROFILE or AWS_ACCESS_KEY_ID, or attach a role",
		oneLine(err))
}

var regionInHostName = regexp.MustCompile(`\.([a-z]+(?:-[a-z]+)+-\d+)\.(?:amazonaws\.|api\.aws)`)

// regionOfBroker returns the region in a name such as b-1.demo.kafka.eu-west-1.amazonaws.com, or "" if there is none.
func regionOfBroker(addr string) string {
	if match := regionInHostName.FindStringSubmatch(strings.ToLower(addr)); match != nil {
		return match[1]
	}
	return ""
}

func explainNoRegion(addr string) error {
	return permanent(nil, "cannot tell the AWS region from the broker's name %s: set AWS_REGION", addr)
}

// mskIAM is the AWS_MSK_IAM mechanism: franz-go's, with its errors explained.
type mskIAM struct{ sasl.Mechanism }

func newMSKIAM(identity awsIdentity) mskIAM {
	currentKeys := func(ctx context.Context) (saslaws.Auth, error) {
		keys, err := identity.retrieve(ctx)
		if err != nil {
			return saslaws.Auth{}, err
		}
		return saslaws.Auth{
			AccessKey:    keys.AccessKeyID,
			SecretKey:    keys.SecretAccessKey,
			SessionToken: keys.SessionToken,
			UserAgent:    awsClientName,
		}, nil
	}
	return mskIAM{Mechanism: saslaws.ManagedStreamingIAM(currentKeys)}
}

func (m mskIAM) Authenticate(ctx context.Context, addr string) (sasl.Session, []byte, error) {
	session, firstMessage, err := m.Mechanism.Authenticate(ctx, addr)

	// Errors about the credentials are explained already. Signing has only one way to fail, which is that neither
	// the broker's name nor AWS_REGION gives the region.
	signingFailed := err != nil && !isExplained(err)
	if signingFailed && os.Getenv("AWS_REGION") == "" {
		err = explainNoRegion(addr)
	}
	return session, firstMessage, err
}

// mskOAuthBearer is MSK's form of OAUTHBEARER, whose token is a presigned URL.
type mskOAuthBearer struct{ identity awsIdentity }

func (mskOAuthBearer) Name() string { return mechanismOAuthBearer }

func (m mskOAuthBearer) Authenticate(ctx context.Context, addr string) (sasl.Session, []byte, error) {
	region := cmp.Or(regionOfBroker(addr), m.identity.region)
	if region == "" {
		return nil, nil, explainNoRegion(addr)
	}
	keys, err := m.identity.retrieve(ctx)
	if err != nil {
		return nil, nil, err
	}
	token, err := signMSKToken(ctx, keys, region)
	if err != nil {
		return nil, nil, err
	}
	return oauth.Auth{Token: token}.AsMechanism().Authenticate(ctx, addr)
}

// signMSKToken returns a token that is good for 15 minutes. The HTTP request is only signed, and never sent.
func signMSKToken(ctx context.Context, keys aws.Credentials, region string) (string, error) {
	connectURL := "https://kafka." + region + ".amazonaws.com/?Action=kafka-cluster%3AConnect&X-Amz-Expires=900"
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, connectURL, nil)
	if err != nil {
		return "", err
	}

	emptyBodyHash := sha256.Sum256(nil)
	signedURL, _, err := signer.NewSigner().PresignHTTP(
		ctx, keys, request, hex.EncodeToString(emptyBodyHash[:]), "kafka-cluster", region, time.Now())
	if err != nil {
		return "", err
	}
	return base64.RawURLEncoding.EncodeToString([]byte(signedURL + "&User-Agent=" + awsClientName)), nil
}
