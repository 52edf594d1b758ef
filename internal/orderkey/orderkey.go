// Package orderkey spells the keys under which tables and topics keep an order.
package orderkey

import (
	"bytes"

	"github.com/orderly/orderly/internal/formats"
)

// Append appends the table key of an order. With an empty tenant it is also the prefix of the
// keys of that order id in every tenant. The order id comes first, with each NUL escaped.
func Append(dst, order, tenant []byte) []byte {
	return append(append(AppendPrefix(dst, order), 0, 1), tenant...)
}

// AppendPrefix appends what the key of every order whose id starts with prefix starts with.
func AppendPrefix(dst, prefix []byte) []byte {
	if bytes.IndexByte(prefix, 0) >= 0 {
		prefix = bytes.ReplaceAll(prefix, []byte{0}, []byte{0, 0xFF})
	}
	return append(dst, prefix...)
}

// Split reverses [Append].
func Split(key []byte) (order, tenant []byte, ok bool) {
	order, tenant, ok = bytes.Cut(key, []byte{0, 1})
	return bytes.ReplaceAll(order, []byte{0, 0xFF}, []byte{0}), tenant, ok
}

// TenantScope appends the key that all orders of a key's tenant share when a pipeline keeps tenant-wide order.
func TenantScope(dst, orderKey []byte) []byte {
	_, tenant, _ := bytes.Cut(orderKey, []byte{0, 1})
	return Append(dst, nil, tenant)
}

// Text returns TENANT/ORDER, with % and / in the tenant written as %25 and %2F.
func Text(tenant, order []byte) []byte {
	key := bytes.ReplaceAll(bytes.ReplaceAll(tenant, []byte("%"), []byte("%25")), []byte("/"), []byte("%2F"))
	return append(append(key, '/'), order...)
}

// Of appends the table key of the order that a record of Orderly's belongs to.
func Of(dst []byte, r *formats.Record) []byte {
	var tenant []byte
	if headers, first := formats.FindOwn(r.Headers); first >= 0 {
		tenant, _ = formats.CutTenant(&headers[first])
	}
	return Append(dst, r.Key, tenant)
}
