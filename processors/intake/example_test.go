package intake_test

import (
	"fmt"

	"github.com/orderly/orderly/processors/intake"
)

func ExampleConfig_Validate() {
	fmt.Println(intake.Config{Source: "events", Start: "group:billing"}.Validate())
	fmt.Println(intake.Config{Source: "events", Start: "billing"}.Validate())
	// Output:
	// <nil>
	// --start: "billing" is not oldest, newest, group:GROUP or time:TIME
}
