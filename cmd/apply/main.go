// Command apply delivers a pipeline's sequenced events to a topic, a database or an HTTP endpoint.
package main

import "github.com/orderly/orderly/cmd/internal/applycmd"

func main() { applycmd.Program().Main() }
