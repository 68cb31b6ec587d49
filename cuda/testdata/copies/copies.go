// Package copies makes the mistake that go vet has to flag.
package copies

import "github.com/efa-go/verbs/cuda"

func closeACopy(mem *cuda.Memory) error {
	c := *mem
	return c.Close()
}
