package conn

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

const tokenTimeout = 4 * time.Second

// fileError leaves the path out, because a common slip is to pass the secret itself in its place.
func fileError(flag string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("%s must name a readable file: %w", flag, err)
}

func readSecret(flag, path string) (string, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return "", fileError(flag, err)
	}
	secret := strings.TrimRight(string(content), "\r\n")
	if secret == "" {
		return "", fmt.Errorf("%s names an empty file", flag)
	}
	return secret, nil
}

func fileOrVariable(flag, path, variable string) (string, error) {
	if path == "" {
		return os.Getenv(variable), nil
	}
	return readSecret(flag, path)
}

func (c Config) password() (string, error) {
	return fileOrVariable("--sasl-password-file", c.SASLPasswordFile, passwordVariable)
}

// tokenError is a failure to obtain a bearer token or a Kerberos ticket, which no broker is to blame for.
type tokenError struct{ error }

// tokens returns the source that a client asks whenever it authenticates or re-authenticates.
func (c Config) tokens() (oauth2.TokenSource, error) {
	if c.SASL == AWSMSKIAM {
		return c.iamTokens(), nil
	}
	if c.OAuthTokenFile != "" {
		file := tokenFile(c.OAuthTokenFile)
		_, err := file.Token()
		return file, err
	}
	endpoint := tokenEndpoint{c}
	_, err := endpoint.clientSecret()
	return oauth2.ReuseTokenSource(nil, endpoint), err
}

// bearer is what a client sends with OAUTHBEARER.
type bearer struct {
	tokens     oauth2.TokenSource
	extensions map[string]string
}

func (c Config) bearer() (bearer, error) {
	tokens, err := c.tokens()
	if err != nil {
		return bearer{}, err
	}
	extensions, err := c.extensions()
	return bearer{tokens: tokens, extensions: extensions}, err
}

type tokenFile string

func (f tokenFile) Token() (*oauth2.Token, error) {
	token, err := readSecret("--oauth-token-file", string(f))
	if err != nil {
		return nil, tokenError{err}
	}
	return &oauth2.Token{AccessToken: token}, nil
}

type tokenEndpoint struct{ config Config }

func (e tokenEndpoint) clientSecret() (string, error) {
	return fileOrVariable("--oauth-client-secret-file", e.config.OAuthClientSecretFile, clientSecretVariable)
}

func (e tokenEndpoint) Token() (*oauth2.Token, error) {
	secret, err := e.clientSecret()
	if err != nil {
		return nil, tokenError{err}
	}
	ctx, cancel := context.WithTimeout(context.Background(), tokenTimeout)
	defer cancel()
	// A redirect would carry the secret to an address that Check never saw.
	client := &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	credentials := clientcredentials.Config{
		ClientID:     e.config.OAuthClientID,
		ClientSecret: secret,
		TokenURL:     e.config.OAuthTokenURL,
		Scopes:       e.config.OAuthScopes,
	}
	token, err := credentials.Token(context.WithValue(ctx, oauth2.HTTPClient, client))
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		// The body is left out: some endpoints echo the request.
		return nil, tokenError{fmt.Errorf("--oauth-token-url gave no token (HTTP %d): check it, --oauth-client-id, the client secret and --oauth-scopes",
			refusal.Response.StatusCode)}
	}
	if err != nil {
		return nil, tokenError{fmt.Errorf("--oauth-token-url gave no token: %w", err)}
	}
	if token.Expiry.IsZero() {
		// oauth2 would keep a token of unknown lifetime for ever.
		token.Expiry = time.Now()
	}
	return token, nil
}
