package inspect

import (
	"slices"
	"strings"
	"unicode"
)

// label is what a place's name says of it. Names only nominate: the values decide.
type label struct {
	// name is the path in lower case, with only letters and digits; leaf and parent are its last two steps.
	name, leaf, parent string
	depth              int
	// secondary is true for a field that is about another order or an earlier state, such as customer.last_order_id.
	secondary bool
	// image is true for a column of a changed row, key for the record's whole key, and header for a header.
	image, key, header bool
}

var (
	// typeNames are the steps that DynamoDB, Avro's JSON, MongoDB and Protobuf's wrappers put around a value.
	typeNames = strings.Fields("S N B string int long double float bytes $oid $numberLong $numberInt $date $timestamp value stringValue integerValue 0")
	// containers are the names of objects that hold the thing an event is about.
	containers = strings.Fields("data object resource payload detail details body entity after before new newimage keys key record row " +
		"fulldocument documentkey document content message subject aggregate attributes")
	qualifiers = strings.Fields("last first previous prev prior old parent original related next latest replaced replacement reorder sort")
)

func labelOf(path []string) label {
	var steps []string
	var l label
	for i, step := range path {
		isUnionBranch := i > 0 && i < len(path)-1 && strings.Contains(step, ".")
		if i > 0 && slices.Contains(typeNames, step) || isUnionBranch {
			continue
		}
		steps = append(steps, strings.Replace(plain(step), "identifier", "id", 1))
		l.secondary = l.secondary || slices.Contains(qualifiers, firstWord(step))
	}
	l.name, l.leaf, l.depth = strings.Join(steps, ""), steps[len(steps)-1], len(steps)-1
	if l.depth > 0 {
		l.parent = steps[l.depth-1]
	}
	return l
}

func plain(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}

// firstWord returns the first word of a name in snake, kebab or camel case.
func firstWord(name string) string {
	for i, r := range name {
		if i > 0 && (!unicode.IsLetter(r) || unicode.IsUpper(r) && unicode.IsLower(rune(name[i-1]))) {
			return strings.ToLower(name[:i])
		}
	}
	return strings.ToLower(name)
}

// named reports whether the name ends in one of some words.
func (l label) named(endings string) bool {
	for ending := range strings.FieldsSeq(endings) {
		if strings.HasSuffix(l.name, ending) {
			return true
		}
	}
	return false
}

func (l label) mentions(words string) bool {
	return slices.ContainsFunc(strings.Fields(words), func(word string) bool { return strings.Contains(l.name, word) })
}

func (l label) namesOrder() bool {
	return !l.secondary && l.named("orderid orderuuid orderguid")
}

// Scores of names. A field with a score below likely is only a guess.
const (
	certain  = 9
	probable = 7
	likely   = 5
	possible = 2
)

func (l label) orderScore() float64 {
	own := l.depth == 0 || slices.Contains(containers, l.parent)
	switch {
	case l.key:
		return 1
	case l.eventIDScore() >= likely, l.header && l.leaf == "id", l.tenantScore() > 0, l.versionScore() > 0:
		return 0
	case l.namesOrder():
		return certain
	case l.secondary:
		return 0
	case l.named("aggregateid entityid resourceid objectid streamid"), own && l.leaf == "id":
		return probable
	case l.named("ordernumber ordernum orderno ordernr orderref orderreference ordercode orderkey order"):
		return probable - 1
	case own && l.leaf == "subject", l.header && l.named("subject"):
		return likely
	case l.named("id uuid ref reference number"):
		return possible
	}
	return 0
}

func (l label) tenantScore() float64 {
	// A word may stand alone, or before one of these.
	is := func(words string) bool {
		for word := range strings.FieldsSeq(words) {
			for _, suffix := range []string{"", "id", "uuid", "key", "code", "name", "domain", "hash", "slug", "number", "no"} {
				if strings.HasSuffix(l.name, word+suffix) {
					return true
				}
			}
		}
		return false
	}
	switch {
	case l.secondary:
		return 0
	case is("tenant"):
		return certain
	case is("shop store merchant merchantaccount seller organization organisation org workspace"):
		return likely
	case is("account"):
		return 3
	case is("database db schema company site brand realm region market marketplace instance project"):
		return possible
	}
	return 0
}

func (l label) eventIDScore() float64 {
	switch {
	case l.secondary:
		return 0
	case l.named("eventid eventuuid"), l.header && l.name == "ceid":
		return certain
	case l.named("messageid notificationid webhookid deliveryid"):
		return likely + 1
	case l.named("idempotencykey"):
		return likely
	case l.depth == 0 && (l.leaf == "id" || l.leaf == "uuid"), l.name == "metaid", l.name == "metadataid", l.name == "headerid":
		return 3
	}
	return 0
}

func (l label) versionScore() float64 {
	switch {
	case l.secondary && !l.named("lastmodified lastupdated lastmodifiedat lastupdatedat lastmodifieddate lastupdatedate"),
		l.named("specversion schemaversion apiversion appversion"), l.mentions("expir due deadline estimat schedul until period attempt retr"):
		return -1
	case l.named("version revision rev sequence sequencenumber sequenceno seq seqno lsn scn"):
		return 6
	case l.mentions("sent receiv deliver process ingest publish current"):
		return -1 // a retry has another, and would pass for a new event
	case l.leaf == "pos", l.leaf == "position", l.leaf == "offset":
		return 3
	case l.named("updatedat updated updatetime modifiedat modified modifieddate datemodified sourcetsms opts occurredat eventtime"):
		return 4
	case l.named("time timestamp tsms date created createdat") || l.leaf == "ts" || l.leaf == "at":
		return possible
	}
	return 0
}

// mayCount reports whether a field that counts 1, 2, 3 in each order is named as a count of events could be.
func (l label) mayCount() bool {
	return l.versionScore() > 0 || (len(l.leaf) == 1 || l.named("number nr index counter step")) && !l.mentions("line item")
}

// isType reports whether the field may say what happened.
func (l label) isType() bool {
	return l.named("type status state action eventname event kind") || l.leaf == "op"
}

// opens reports whether a type or a status is that of an order's first event.
func opens(kind string) bool {
	kind = strings.ToLower(kind)
	return kind == "c" || label{name: kind}.mentions("creat placed insert new opened submitted")
}

// promise ranks the places when there are too many to follow.
func (l label) promise() float64 {
	best := max(l.orderScore(), l.tenantScore(), l.eventIDScore(), l.versionScore())
	if l.isType() {
		return max(best, possible)
	}
	return best
}
