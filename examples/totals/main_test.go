package main

import (
	"testing"

	"github.com/orderly/orderly/codecs"
	"github.com/orderly/orderly/pipeline"
)

func TestTotals(t *testing.T) {
	tester, err := pipeline.NewTester(t.Context(), graph(&pipeline.Config{Address: pipeline.Address{Name: "orders"}}))
	if err != nil {
		t.Fatal(err)
	}
	consume := func(tenant, value string) error {
		return tester.Consume("orders.sequenced", codecs.Record{
			Key: []byte("o-17"), Value: []byte(value), Headers: []codecs.Header{{Key: codecs.HeaderTenant, Value: []byte(tenant)}},
		})
	}
	for _, e := range [][2]string{
		{"acme", `{"type":"created","data":{"cents":4200}}`},
		{"acme", `{"type":"paid","data":{"cents":4200}}`},
		{"birch", `{"type":"paid","data":{"cents":5}}`},
		{"acme", `{"type":"refunded","data":{"cents":200}}`},
	} {
		if err := consume(e[0], e[1]); err != nil {
			t.Fatal(err)
		}
	}
	if consume("acme", `{"type":"paid","data":{"cents":"many"}}`) == nil {
		t.Error("an amount that is no number was taken")
	}
	var sent string
	for _, r := range tester.Output("orders.totals") {
		sent += string(r.Value)
	}
	row := string(tester.Row(codecs.AppendOrderKey(nil, []byte("o-17"), []byte("acme"))))
	if sent != `{"cents":4200}{"cents":5}{"cents":4000}` || row != `{"cents":4000}` {
		t.Errorf("sent %s, and acme's row is %s", sent, row)
	}
}
