package errtext

import (
	"errors"
	"fmt"
	"io/fs"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestMessageDropsOnlyThePrefixesOfErrors(t *testing.T) {
	full, closed := errors.New("efa: full"), errors.New("efa: closed")
	for want, err := range map[string]error{
		"<nil>":                            nil,
		"full":                             full,
		"write: card 1: full":              fmt.Errorf("efa: write: %w", fmt.Errorf("card 1: %w", full)),
		"close: full\nclosed\nfull":        fmt.Errorf("close: %w", errors.Join(full, closed, full)),
		"open /x/efa: file does not exist": &fs.PathError{Op: "open", Path: "/x/efa", Err: fs.ErrNotExist},
		"host: efa: full":                  fmt.Errorf("host: %s: %w", "efa", errors.New("full")),
	} {
		assert.Equal(t, want, Message(err))
	}
}
