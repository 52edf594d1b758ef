package conn

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"regexp"
	"sync"
	"time"

	"github.com/aws/aws-msk-iam-sasl-signer-go/signer"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"golang.org/x/oauth2"
)

// iamReuse is far below a token's 15 minutes, because the credentials behind it may expire sooner.
const iamReuse = time.Minute

var mskBroker = regexp.MustCompile(`\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?:\d+$`)

// iamTokens has one source per region. A process makes many clients, and each would otherwise ask STS.
var iamTokens sync.Map

// awsRegion prefers the brokers' names to the environment, which says where the process runs.
func (c Config) awsRegion() string {
	named := ""
	for _, broker := range c.Brokers {
		if match := mskBroker.FindStringSubmatch(broker); match != nil {
			named = match[1]
		}
	}
	return cmp.Or(c.AWSRegion, named, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))
}

func (c Config) iamTokens() oauth2.TokenSource {
	region := c.awsRegion()
	source, _ := iamTokens.LoadOrStore(region, oauth2.ReuseTokenSource(nil, iamSigner{region: region}))
	return source.(oauth2.TokenSource)
}

// iamSigner makes MSK's bearer tokens with the AWS SDK's default credentials.
type iamSigner struct{ region string }

// sessionName is fixed, because a broker refuses a re-authentication under another principal. The SDK would make
// up a new name each time it assumes a role.
const sessionName = "orderly"

func (s iamSigner) sign(ctx context.Context, options ...func(*config.LoadOptions) error) (string, error) {
	settings, err := config.LoadDefaultConfig(ctx, append(options,
		config.WithRegion(s.region),
		config.WithAssumeRoleCredentialOptions(func(role *stscreds.AssumeRoleOptions) {
			role.RoleSessionName = cmp.Or(role.RoleSessionName, sessionName)
		}),
		config.WithWebIdentityRoleCredentialOptions(func(role *stscreds.WebIdentityRoleOptions) {
			role.RoleSessionName = cmp.Or(role.RoleSessionName, sessionName)
		}),
	)...)
	if err != nil {
		return "", err
	}
	token, _, err := signer.GenerateAuthTokenFromCredentialsProvider(ctx, s.region, settings.Credentials)
	return token, err
}

func (s iamSigner) Token() (*oauth2.Token, error) {
	ctx, cancel := context.WithTimeout(context.Background(), tokenTimeout)
	defer cancel()
	token, err := s.sign(ctx)
	if err != nil {
		return nil, tokenError{fmt.Errorf("--sasl aws-msk-iam found no AWS credentials; give the process a role, AWS_PROFILE or an access key: %w", err)}
	}
	return &oauth2.Token{AccessToken: token, Expiry: time.Now().Add(iamReuse)}, nil
}
