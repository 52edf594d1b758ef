// Command rekey spreads a tenant-keyed topic by order id, and puts each order's events in sequence.
package main

import "github.com/orderly/orderly/cmd/internal/rekeycmd"

func main() { rekeycmd.Program().Main() }
