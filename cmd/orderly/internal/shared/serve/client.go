package serve

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/orderly/orderly/state/query"
)

// Client asks a running server.
type Client struct {
	base  *url.URL
	token string
	http  http.Client
}

// NewClient checks its settings, and opens no connection. With cleartext set, the token may leave this
// machine without TLS.
func NewClient(server string, from Token, cleartext bool) (*Client, error) {
	base, err := url.Parse(server)
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Host == "" || base.User != nil || base.RawQuery != "" {
		return nil, errors.New("--server must be a URL such as http://" + DefaultListen + ", with no user, password or query")
	}
	token, err := from.read()
	if err != nil {
		return nil, err
	}
	if token != "" && base.Scheme == "http" && !isLoopback(base.Hostname()) && !cleartext {
		return nil, errors.New("the token would leave this machine in the clear; use an https --server, or give --allow-cleartext-secrets")
	}
	// A redirect could take the token to an address that was never checked.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{base, token, http.Client{Timeout: 2 * time.Minute, CheckRedirect: stay}}, nil
}

// Get is [query.DB.Get] on the server.
func (c *Client) Get(ctx context.Context, l query.Lookup) (query.Answer, error) {
	return ask[query.Answer](ctx, c, "order", url.Values{"id": {l.Order}, "tenant": {l.Tenant}})
}

// Orders is [query.DB.Orders] on the server.
func (c *Client) Orders(ctx context.Context, f query.Filter) (query.Answer, error) {
	parameters := url.Values{
		"tenant": {f.Tenant}, "prefix": {f.Prefix}, "status": {string(f.Status)}, "stuck": {strconv.FormatBool(f.Stuck)},
		"after": {f.After}, "limit": {strconv.Itoa(f.Limit)},
	}
	if f.Waited != 0 {
		parameters.Set("waited", f.Waited.String())
	}
	return ask[query.Answer](ctx, c, "orders", parameters)
}

// Rows is [query.Table.Rows] on the server.
func (c *Client) Rows(ctx context.Context, group string, f query.RowFilter) (query.Rows, error) {
	return ask[query.Rows](ctx, c, "table", url.Values{
		"group": {group}, "key": {f.Key}, "tenant": {f.Tenant}, "prefix": {f.Prefix}, "from": {f.From}, "to": {f.To},
		"after": {f.After}, "limit": {strconv.Itoa(f.Limit)},
	})
}

// Windows is [query.Table.Windows] on the server.
func (c *Client) Windows(ctx context.Context, group string, f query.WindowFilter) (query.Windows, error) {
	parameters := url.Values{
		"group": {group}, "topic": {f.Topic}, "key": {f.Key}, "from": {f.From}, "to": {f.To}, "after": {f.After}, "limit": {strconv.Itoa(f.Limit)},
	}
	for name, at := range map[string]time.Time{"since": f.Since, "until": f.Until} {
		if !at.IsZero() {
			parameters.Set(name, at.Format(time.RFC3339Nano))
		}
	}
	return ask[query.Windows](ctx, c, "windows", parameters)
}

func ask[T any](ctx context.Context, c *Client, path string, parameters url.Values) (answer T, err error) {
	target := c.base.JoinPath("api", path)
	maps.DeleteFunc(parameters, func(_ string, values []string) bool { return values[0] == "" }) // an older server refuses names that it does not know
	target.RawQuery = parameters.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return answer, err
	}
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	response, err := c.http.Do(request)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return answer, fmt.Errorf("--server %s does not answer; is `orderly serve` running there? %w", c.base, failed.Err)
	}
	defer response.Body.Close()
	var refused refusal
	// Without this check, any other service's JSON would read as "no such order".
	if response.Header.Get(apiHeader) == "" {
		return answer, fmt.Errorf("--server %s answered HTTP %d, and not as `orderly serve` does", c.base, response.StatusCode)
	} else if response.StatusCode == http.StatusOK {
		err = json.NewDecoder(response.Body).Decode(&answer)
	} else if err = json.NewDecoder(response.Body).Decode(&refused); err == nil {
		err = errors.New(refused.Error)
	}
	if err != nil {
		return answer, fmt.Errorf("--server %s: %w", c.base, err)
	}
	return answer, nil
}
