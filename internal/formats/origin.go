package formats

import "bytes"

// The headers that say where a record first stood. Package codecs describes them, and the rest of Orderly's.
const (
	HeaderTenant = "orderly.tenant"
	HeaderOrigin = "orderly.origin"
	HeaderFields = "orderly.fields"
)

// firstOwn returns the index of the first of Orderly's headers, or -1. Those before it are the source's, even if
// another pipeline added them.
func firstOwn(headers []Header) int {
	i := len(headers) - 1
	for i >= 0 && headers[i].Key != HeaderFields && headers[i].Key != HeaderTenant {
		i--
	}
	return i
}

// CutTenant returns the tenant that the first of Orderly's headers has, and what follows it there.
func CutTenant(h *Header) (tenant, rest []byte) {
	if h.Key == HeaderTenant {
		return h.Value, nil
	}
	n, rest, ok := CutNumber(h.Value, ':')
	if !ok || n < 0 || n >= int64(len(rest)) {
		return nil, nil
	}
	return rest[:n:n], rest[n+1:]
}

// CutField splits text at its first space. It returns nil for an empty field.
func CutField(text []byte) (field, rest []byte) {
	if i := bytes.IndexByte(text, ' '); i > 0 {
		return text[:i:i], text[i+1:]
	} else if i == 0 {
		return nil, text[1:]
	}
	return nil, nil
}

// OriginOf returns the origin of a record that Orderly wrote, or nil.
func OriginOf(r *Record) (origin []byte) {
	headers, first := FindOwn(r.Headers)
	if first < 0 {
		return nil
	}
	if i := lastHeader(headers, HeaderOrigin); i > first {
		return headers[i].Value
	}
	_, rest := CutTenant(&headers[first])
	_, rest = CutField(rest) // the version
	origin, _ = CutField(rest)
	return origin
}
