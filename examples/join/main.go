// Command join links every rank of a job to every other. Start it under a launcher:
//
//	efa sim -- mpirun -n 4 join
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/efa-go/verbs/helpers"
)

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	group := must(helpers.OpenGroup(ctx, helpers.GroupConfig{}))
	defer group.Close()
	transport := must(helpers.OpenTransport(helpers.TransportConfig{}))
	defer transport.Close()

	links := must(transport.Join(ctx, group))
	counts := must(helpers.AllGather(ctx, group, len(links)))
	fmt.Println("rank", group.Rank, "of", group.Size, "sees", counts)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
