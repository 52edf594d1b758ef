package fault_test

import (
	"errors"
	"fmt"

	"github.com/orderly/orderly/pipeline/fault"
)

func ExamplePermanent() {
	err := fmt.Errorf("charge: %w", fault.Permanent("card_declined", errors.New("no funds")))
	fmt.Println(fault.Reason(err))
	// Output: card_declined true
}
