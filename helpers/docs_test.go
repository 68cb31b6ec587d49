package helpers_test

import (
	"testing"

	"github.com/efa-go/verbs/internal/efatest"
)

func TestTheTransferPagesSnippetsComeFromTests(t *testing.T) {
	efatest.RequireSnippets(t, "../docs/transfers.md", "transfer_example_test.go", "etcdstore/join_test.go")
}
