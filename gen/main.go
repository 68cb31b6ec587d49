package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/efa-go/verbs/gen/internal/bind"
	"github.com/efa-go/verbs/gen/internal/emit"
	"github.com/efa-go/verbs/gen/internal/parse"
	"github.com/efa-go/verbs/gen/internal/rules"
)

func ck(err error) {
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}
func main() {
	u, err := parse.Tree(os.Getenv("RDMA_CORE_PREFIX"), "headers/umbrella.h")
	ck(err)
	p, err := bind.Package(u, &rules.RDMACore)
	ck(err)
	fs, err := emit.Files(p)
	ck(err)
	for n, b := range fs {
		os.MkdirAll(filepath.Dir(n), 0o777)
		ck(os.WriteFile(n, b, 0o666))
	}
}
