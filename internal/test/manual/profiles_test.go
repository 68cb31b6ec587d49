package manual

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efasim"
)

func TestEveryInstanceTypeOfTheManualHasAProfile(t *testing.T) {
	row := regexp.MustCompile(`(?m)^\| ([^|]+) \| (0xefa\d) \| (yes|no) \| (yes|no) \|`)
	page, err := os.ReadFile("../../../docs/aws.md")
	require.NoError(t, err)
	rows := row.FindAllStringSubmatch(string(page), -1)
	require.NotEmpty(t, rows)
	for _, cells := range rows {
		for name := range strings.SplitSeq(cells[1], ", ") {
			p, err := efasim.ProfileNamed(name + ".48xlarge")
			require.NoError(t, err)
			assert.Equal(t, cells[2], fmt.Sprintf("%#x", p.PartID), name)
			assert.Equal(t, cells[3] == "yes", p.RDMARead, name)
			assert.Equal(t, cells[4] == "yes", p.RDMAWrite, name)
		}
	}
}
