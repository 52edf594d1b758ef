package repair

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
)

// checkNumbers refuses an edit in which a long number has become its nearest float. JavaScript and older versions of
// jq do that to every number, which would change ids and amounts that nobody meant to edit.
func checkNumbers(original, edited []byte) error {
	kept, byFloat := map[json.Number]bool{}, map[float64]json.Number{}
	for _, n := range numbersIn(edited) {
		kept[n] = true
		if f, err := n.Float64(); err == nil && f != 0 {
			byFloat[f] = n
		}
	}
	for _, n := range numbersIn(original) {
		f, err := n.Float64()
		rounded, found := byFloat[f]
		if err != nil || kept[n] || !found {
			continue
		}
		was, _ := new(big.Rat).SetString(n.String())
		is, _ := new(big.Rat).SetString(rounded.String())
		if was != nil && is != nil && was.Cmp(is) != 0 {
			return fmt.Errorf("the number %.40s has become %.40s, as a tool that rounds long numbers makes it; "+
				"edit with another tool or, if that change is meant, give the value as text", n, rounded)
		}
	}
	return nil
}

func numbersIn(text []byte) (numbers []json.Number) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	for {
		token, err := decoder.Token()
		if err != nil {
			return numbers
		}
		if n, ok := token.(json.Number); ok {
			numbers = append(numbers, n)
		}
	}
}
