package formats

import "github.com/twmb/franz-go/pkg/kbin"

// headerPacked holds all the headers of an event on NAME.by-order, in order, when goka's own processor wrote it.
const headerPacked = "orderly.packed"

// HeaderMap returns headers for goka's producer, which keeps one of each name and writes them in any order.
// Only their order tells the source's headers from Orderly's, so those of an event on NAME.by-order are packed
// into one, which [FindOwn] unpacks.
func HeaderMap(headers []Header) map[string][]byte {
	if first := firstOwn(headers); len(headers) > 1 && first >= 0 && headers[first].Key == HeaderFields {
		return map[string][]byte{headerPacked: AppendContent([]byte{format}, nil, nil, headers)}
	}
	byName := make(map[string][]byte, len(headers))
	for _, h := range headers {
		byName[h.Key] = h.Value
	}
	return byName
}

// FindOwn returns a record's headers, unpacked if they were packed, and the index of the first of Orderly's, or -1.
func FindOwn(headers []Header) ([]Header, int) {
	first := firstOwn(headers)
	if first < 0 {
		headers = unpack(headers)
		first = firstOwn(headers)
	}
	return headers, first
}

// unpack returns the headers that [HeaderMap] packed, or nil.
func unpack(headers []Header) (unpacked []Header) {
	i := lastHeader(headers, headerPacked)
	if i < 0 {
		return nil
	}
	err := decode(headerPacked, headers[i].Value, func(in *kbin.Reader) { _, _, unpacked = ReadContent(in, nil) })
	if err != nil {
		return nil
	}
	return unpacked
}
