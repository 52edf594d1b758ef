package sink

import (
	"iter"
	"regexp"
	"strings"
)

// tokenPattern matches one of an engine's own tokens, or else a parameter, a word or a character.
func tokenPattern(own ...string) *regexp.Regexp {
	return regexp.MustCompile(`(?s)^(?:` + strings.Join(own, "|") + `|@header:[\w.-]+|@[A-Za-z_]\w*|[\pL_][\pL\w$]*|.)`)
}

// A doubled quote needs no rule, since it reads as two strings.
var (
	postgresToken = tokenPattern(`[eE]'(?:[^'\\]|\\.|'')*'`, `'[^']*'`, `"[^"]*"`, `--[^\n\r]*`, `/\*`, `\$(?:[\pL_][\pL\w]*)?\$`)
	sqliteToken   = tokenPattern(`'[^']*'`, `"[^"]*"`, "`[^`]*`", `\[[^\]]*\]`, `--[^\n]*`, `/\*.*?\*/`)
	mysqlToken    = tokenPattern(`'(?:[^'\\]|\\.)*'`, `"(?:[^"\\]|\\.)*"`, "`[^`]*`", `--(?:\n|$|\s[^\n]*)`, `#[^\n]*`, `/\*.*?\*/`, `@@[\w.]+`)
)

func isParameter(token string) bool { return len(token) > 1 && token[0] == '@' && token[1] != '@' }

// splitStatements yields the tokens of each statement, from its first word on.
func splitStatements(text string, d dialect) iter.Seq[[]string] {
	return func(yield func([]string) bool) {
		var tokens []string
		for text != "" {
			token := nextToken(text, d)
			text = text[len(token):]
			blank := strings.TrimSpace(token) == "" || token == "\uFEFF" || token[0] == '#' || strings.HasPrefix(token, "--") || strings.HasPrefix(token, "/*")
			if token != ";" && (tokens != nil || !blank) {
				tokens = append(tokens, token)
			}
			if tokens != nil && (token == ";" || text == "") {
				if !yield(tokens) {
					return
				}
				tokens = nil
			}
		}
	}
}

// nextToken also reads the two of Postgres's that no regular expression can.
func nextToken(text string, d dialect) string {
	token := d.token.FindString(text)
	switch {
	case token == "/*":
		end := len(token)
		for depth := 1; depth > 0 && end < len(text); {
			switch {
			case strings.HasPrefix(text[end:], "/*"):
				depth, end = depth+1, end+2
			case strings.HasPrefix(text[end:], "*/"):
				depth, end = depth-1, end+2
			default:
				end++
			}
		}
		return text[:end]
	case len(token) > 1 && token[0] == '$':
		_, rest, _ := strings.Cut(text[len(token):], token)
		return text[:len(text)-len(rest)]
	}
	return token
}
