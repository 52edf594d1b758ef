package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// Realm is the Kerberos realm of a [KDC].
const Realm = "ORDERLY.TEST"

// kdcConfig serves the KDC and its clients. It asks DNS for nothing.
const kdcConfig = `[libdefaults]
default_realm = %[1]s
dns_lookup_kdc = false
dns_lookup_realm = false
dns_canonicalize_hostname = false
rdns = false
udp_preference_limit = 1

[realms]
%[1]s = {
  kdc = %[2]s
  kdc_listen = %[2]s
  kdc_tcp_listen = %[2]s
  database_name = %[3]s/principals
  key_stash_file = %[3]s/stash
}
`

// KDC is a running MIT Kerberos server.
type KDC struct {
	// Config is the path of the krb5.conf that leads to it.
	Config string

	dir    workdir
	server *process
}

// StartKDC returns once the server listens. ctx bounds the start only.
func StartKDC(ctx context.Context) (*KDC, error) {
	dir, err := newWorkdir("", "kdc")
	if err != nil {
		return nil, fmt.Errorf("start the KDC: %w", err)
	}
	k := &KDC{Config: dir.file("krb5.conf"), dir: dir}
	if err := k.start(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("start the KDC (this needs krb5-kdc and krb5-admin-server): %w", err), k.Close())
	}
	return k, nil
}

func (k *KDC) start(ctx context.Context) error {
	addrs, err := freeAddrs(1)
	if err != nil {
		return err
	}
	if err := os.WriteFile(k.Config, fmt.Appendf(nil, kdcConfig, Realm, addrs[0], k.dir.path), 0o600); err != nil {
		return err
	}
	if err := k.run(ctx, "kdb5_util", "create", "-s", "-P", "master key of a test"); err != nil {
		return err
	}
	k.server, err = command{args: k.tool("krb5kdc", "-n"), log: k.dir.file("log"), orphanSignal: "KILL"}.start()
	if err != nil {
		return err
	}
	return k.server.await(ctx, func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addrs[0])
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// tool returns the command line of a Kerberos program. Debian has some outside an ordinary user's PATH.
func (k *KDC) tool(args ...string) []string {
	return append([]string{"env", "PATH=" + os.Getenv("PATH") + ":/usr/sbin", "KRB5_CONFIG=" + k.Config, "KRB5_KDC_PROFILE=" + k.Config}, args...)
}

func (k *KDC) run(ctx context.Context, args ...string) error {
	line := k.tool(args...)
	return run(exec.CommandContext(ctx, line[0], line[1:]...))
}

func (k *KDC) fileOf(principal, extension string) string {
	return k.dir.file(strings.ReplaceAll(principal, "/", "_") + extension)
}

// Add creates a principal with a password, and returns the path of its keytab.
func (k *KDC) Add(ctx context.Context, principal, password string) (string, error) {
	keytab := k.fileOf(principal, ".keytab")
	added := k.run(ctx, "kadmin.local", "add_principal", "-pw", password, "+requires_preauth", principal)
	exported := k.run(ctx, "kadmin.local", "ktadd", "-norandkey", "-k", keytab, principal)
	return keytab, cmp.Or(added, exported)
}

// Login runs kinit for a principal that was added, and returns the path of its ticket cache.
func (k *KDC) Login(ctx context.Context, principal string) (string, error) {
	cache := k.fileOf(principal, ".ccache")
	return cache, k.run(ctx, "kinit", "-k", "-t", k.fileOf(principal, ".keytab"), "-c", "FILE:"+cache, principal)
}

// Close kills the server and removes its files.
func (k *KDC) Close() error { return errors.Join(k.server.stop(syscall.SIGKILL), k.dir.release()) }
