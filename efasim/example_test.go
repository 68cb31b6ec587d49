//go:build linux && cgo

package efasim_test

import (
	"fmt"
	"log"
	"os/exec"

	"github.com/efa-go/verbs/efasim"
)

func ExampleProfileNamed() {
	scarce, err := efasim.ProfileNamed("p4d")
	if err != nil {
		log.Fatal(err)
	}
	scarce.MaxQP = 4

	fabric, err := efasim.StartDetached(efasim.Config{Devices: []efasim.Profile{scarce}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(scarce.RDMARead, scarce.RDMAWrite, fabric.Close())
	// Output: true false <nil>
}

// Any program can use a fabric. This one reads a device's address from sysfs.
func ExampleFabric_Environ() {
	fabric, err := efasim.StartDetached(efasim.Config{})
	if err != nil {
		log.Fatal(err)
	}
	cmd := exec.Command("sh", "-c", `cat "$SYSFS_PATH/class/infiniband/efa_1/ports/1/gids/0"`)
	if cmd.Env, err = fabric.Environ(); err != nil {
		log.Fatal(err)
	}
	out, err := cmd.Output()
	fmt.Println(string(out), err, fabric.Close())
	// Output:
	// fe80:0000:0000:0000:02ef:a0ff:fe00:0002
	//  <nil> <nil>
}
