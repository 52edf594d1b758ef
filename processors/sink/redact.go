package sink

import (
	"regexp"
	"strings"
	"unicode"
)

const (
	blank = "***"
	// sharedRun is how many letters and digits in a row text must share with a secret to be taken for a part of it.
	sharedRun = 4
	// maxRedacted bytes of an answer are looked at, which is more than any error quotes.
	maxRedacted = 4 << 10
)

var (
	// phrase finds the stretches between spaces and the punctuation of JSON, HTML and prose.
	phrase = regexp.MustCompile(`[^\s\p{Cc}"{}\[\](),:<>]+`)
	// plainWords matches words in lower case, upper case or camelCase, joined as in names and sentences.
	plainWords = regexp.MustCompile(`^['` + "`" + `/]?` + word + `([-_.'/]` + word + `)*['` + "`" + `]?[.!?]*$`)
	// shortCode matches a status, an amount or the like.
	shortCode = regexp.MustCompile(`^(-?[0-9]{1,6}(\.[0-9]{1,2})?|[0-9A-Za-z]{1,3})[.!?]?$`)
)

const word = `(\p{Lu}{2,12}|\p{Lu}?\p{Ll}{2,20}(\p{Lu}\p{Ll}{2,20}){0,4}(Id|ID)?|\p{Lo}{1,30})`

// redactor makes a server's answer safe to log and store. Servers echo requests, in more encodings than could be
// listed. But an encoding either leaves a secret's letters and digits as they are, or makes something that is no
// word. So the redactor blanks what shares letters with a secret, and then keeps only plain words.
type redactor struct {
	// runs has every sharedRun letters of the secrets, and the whole of a shorter one.
	runs map[string]bool
}

func (r *redactor) add(secret string) {
	if r.runs == nil {
		r.runs = map[string]bool{}
	}
	letters := appendLetters(nil, secret)
	for i := 0; i == 0 || i+sharedRun <= len(letters); i++ {
		r.runs[string(letters[i:min(i+sharedRun, len(letters))])] = true
	}
}

// appendLetters drops punctuation and case, which encodings change.
func appendLetters(letters []rune, text string) []rune {
	for _, c := range text {
		if unicode.IsLetter(c) || unicode.IsDigit(c) {
			letters = append(letters, unicode.ToLower(c))
		}
	}
	return letters
}

// redact returns text as it is if there are no secrets.
func (r *redactor) redact(text string) string {
	text = strings.TrimSpace(text[:min(len(text), maxRedacted)])
	if r.runs == nil {
		return text
	}
	places := phrase.FindAllStringIndex(text, -1)
	shared := r.sharing(text, places)
	var safe strings.Builder
	done, afterWord, afterBlank := 0, false, false
	for i, place := range places {
		gap, part := text[done:place[0]], text[place[0]:place[1]]
		done = place[1]
		isWord := !shared[i] && plainWords.MatchString(part)
		// Short codes in a row could spell a secret byte by byte.
		keep := isWord || !shared[i] && afterWord && shortCode.MatchString(part)
		switch {
		case keep:
			safe.WriteString(gap + part)
		case !afterBlank:
			safe.WriteString(gap + blank)
		}
		afterWord, afterBlank = isWord && len(part) > 2, !keep
	}
	return safe.String() + text[done:]
}

// sharing reports which of the text's phrases have a part of a secret, also one that goes on in the next phrase.
func (r *redactor) sharing(text string, places [][]int) []bool {
	shared := make([]bool, len(places))
	var letters []rune
	var owners []int
	for i, place := range places {
		start := len(letters)
		letters = appendLetters(letters, text[place[0]:place[1]])
		shared[i] = r.runs[string(letters[start:])]
		for range len(letters) - start {
			owners = append(owners, i)
		}
	}
	for at := 0; at+sharedRun <= len(letters); at++ {
		if r.runs[string(letters[at:at+sharedRun])] {
			for _, i := range owners[at : at+sharedRun] {
				shared[i] = true
			}
		}
	}
	return shared
}
