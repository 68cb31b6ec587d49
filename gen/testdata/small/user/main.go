// This program uses all that the small headers gain with NEXT.
package main

import (
	"fmt"

	"github.com/efa-go/verbs"
)

func main() {
	brush, err := verbs.OpenBrush(verbs.ColourBlue)
	if err != nil {
		panic(err)
	}
	fmt.Println(brush.Colour, brush.Width, verbs.EFACanCapsLID|verbs.EFACanCapsHandle)
	fmt.Println(verbs.Mix(brush, true, 3))
	var can verbs.EFACanAttr
	err = verbs.EFAQueryCan(brush, &can)
	fmt.Println(can.Litres, err)
}
