package conn_test

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/orderly/orderly/pipeline/conn"
)

func ExampleConfig_Connect() {
	broker := kfake.MustCluster(kfake.NumBrokers(1))
	defer broker.Close()
	client, err := conn.Config{Brokers: broker.ListenAddrs()}.Connect(context.Background())
	if err != nil {
		panic(err)
	}
	defer client.Close()
	fmt.Println("answers:", client.Ping(context.Background()) == nil)
	// Output: answers: true
}
