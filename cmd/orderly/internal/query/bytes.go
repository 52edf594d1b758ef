package query

import "github.com/alecthomas/kong"

// Bytes is an argument that keeps bytes that are not UTF-8, which kong would replace in a string.
type Bytes string

// Decode implements [kong.MapperValue].
func (b *Bytes) Decode(ctx *kong.DecodeContext) error {
	token, err := ctx.Scan.PopValue("text")
	if err == nil {
		*b = Bytes(token.String())
	}
	return err
}
