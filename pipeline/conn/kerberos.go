package conn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/IBM/sarama"
	krb5config "github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/credentials"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/kerberos"
)

// kerberosSettings returns what both clients log in with, once its files have proved readable.
func (c Config) kerberosSettings() (settings sarama.GSSAPIConfig, err error) {
	settings = sarama.GSSAPIConfig{
		KerberosConfigPath: cmp.Or(c.KerberosConfig, os.Getenv("KRB5_CONFIG"), "/etc/krb5.conf"),
		ServiceName:        cmp.Or(c.KerberosService, "kafka"),
		DisablePAFXFAST:    true, // Active Directory does not negotiate it
	}
	realms, err := krb5config.Load(settings.KerberosConfigPath)
	if err != nil {
		return settings, fmt.Errorf("--kerberos-config must name a krb5.conf: %w", err)
	}
	user, realm, _ := strings.Cut(c.SASLUser, "@")
	settings.Username, settings.Realm = user, cmp.Or(realm, realms.LibDefaults.DefaultRealm)
	switch {
	case c.KerberosKeytab != "":
		settings.AuthType, settings.KeyTabPath = sarama.KRB5_KEYTAB_AUTH, c.KerberosKeytab
		err = parseSecret("--kerberos-keytab", c.KerberosKeytab, keytab.New().Unmarshal)
	case c.KerberosCCache != "":
		var cache credentials.CCache
		settings.AuthType, settings.CCachePath = sarama.KRB5_CCACHE_AUTH, strings.TrimPrefix(c.KerberosCCache, "FILE:")
		err = parseSecret("--kerberos-ccache", settings.CCachePath, cache.Unmarshal)
		settings.Username, settings.Realm = cache.GetClientPrincipalName().PrincipalNameString(), cache.GetClientRealm()
	default:
		settings.AuthType = sarama.KRB5_USER_AUTH
		settings.Password, err = c.password()
	}
	if err == nil && settings.Realm == "" {
		err = errors.New("--sasl-user needs a realm, as in orderly@EXAMPLE.COM, since --kerberos-config has no default_realm")
	}
	return settings, err
}

// parseSecret hides the parser's error, which quotes the file's keys. The parser can also panic on a short file.
func parseSecret(flag, path string, parse func([]byte) error) (err error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return fileError(flag, err)
	}
	malformed := fmt.Errorf("%s names a file that is damaged or of another kind", flag)
	defer func() {
		if recover() != nil {
			err = malformed
		}
	}()
	if parse(content) != nil {
		return malformed
	}
	return nil
}

// gssapi logs in anew for each connection, as sarama does, so a renewed keytab or ticket needs no restart.
type gssapi struct{ config Config }

func (gssapi) Name() string { return "GSSAPI" }

func (g gssapi) Authenticate(ctx context.Context, broker string) (sasl.Session, []byte, error) {
	settings, err := g.config.kerberosSettings()
	if err != nil {
		return nil, nil, tokenError{err}
	}
	client, err := sarama.NewKerberosClient(&settings)
	if err != nil {
		return nil, nil, tokenError{fmt.Errorf("--sasl gssapi: %w", err)}
	}
	defer client.Destroy() // the session keeps only the ticket's key
	auth := kerberos.Auth{Client: &client.(*sarama.KerberosGoKrb5Client).Client, Service: settings.ServiceName}
	session, request, err := auth.AsMechanism().Authenticate(ctx, broker)
	if err != nil {
		return nil, nil, tokenError{fmt.Errorf("--sasl gssapi got no ticket for %s at %s; check the credentials of %s@%s, --kerberos-service and the KDC: %w",
			settings.ServiceName, broker, settings.Username, settings.Realm, err)}
	}
	return session, request, nil
}
