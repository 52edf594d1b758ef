package conn

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/config"
)

// SignIAM makes a token with an SDK that sends every request to client.
func SignIAM(ctx context.Context, region string, client config.HTTPClient) (string, error) {
	return iamSigner{region: region}.sign(ctx, config.WithHTTPClient(client))
}

const (
	PasswordVariable     = passwordVariable
	ClientSecretVariable = clientSecretVariable
)
