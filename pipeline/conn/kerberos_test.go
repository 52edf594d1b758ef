package conn_test

import (
	"testing"

	"github.com/orderly/orderly/pipeline/conn"
	"github.com/orderly/orderly/test/servers"
	"github.com/orderly/orderly/test/testenv"
)

const brokerPrincipal = "kafka/127.0.0.1"

type realm struct {
	*servers.KDC
	brokerKeytab, userKeytab string
}

func startKDC(t *testing.T) realm {
	testenv.NeedKafka(t)
	kdc := must(servers.StartKDC(t.Context()))
	t.Cleanup(func() { kdc.Close() })
	must(kdc.Add(t.Context(), "other/127.0.0.1", "another service"))
	return realm{KDC: kdc, brokerKeytab: must(kdc.Add(t.Context(), brokerPrincipal, "the broker's")), userKeytab: must(kdc.Add(t.Context(), user, password))}
}

func (l listeners) testKerberos(t *testing.T, r realm) {
	for name, c := range map[string]struct {
		config  conn.Config
		refusal string
	}{
		"a keytab":            {config: conn.Config{SASLUser: user, KerberosKeytab: r.userKeytab}},
		"a password":          {config: conn.Config{SASLUser: user + "@" + servers.Realm, SASLPasswordFile: file(t, password)}},
		"a ticket cache":      {config: conn.Config{KerberosCCache: "FILE:" + must(r.Login(t.Context(), user))}},
		"a wrong password":    {conn.Config{SASLUser: user, SASLPasswordFile: file(t, wrongPassword)}, "check the credentials of orders@ORDERLY.TEST"},
		"another's keytab":    {conn.Config{SASLUser: user, KerberosKeytab: r.brokerKeytab}, "got no ticket"},
		"an unknown service":  {conn.Config{SASLUser: user, KerberosKeytab: r.userKeytab, KerberosService: "none"}, "got no ticket for none"},
		"a different service": {conn.Config{SASLUser: user, KerberosKeytab: r.userKeytab, KerberosService: "other"}, "refused the credentials; check --kerberos-service"},
	} {
		c.config.SASL, c.config.KerberosConfig = conn.GSSAPI, r.Config
		expect(t, "Kerberos with "+name, l.over(l.sasl, c.config), c.refusal)
	}
}
