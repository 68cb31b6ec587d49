package layout

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestATableWrapsItsLastColumnUnderItself(t *testing.T) {
	long := strings.Repeat("x", 70)
	require.Equal(t, "µs    a\nlong  "+long+"\n      more\n", Table([][]string{{"µs", "a"}, {"long", long + " more"}}))
}

func TestAMatrixRepeatsItsLabelsWhereFiguresDoNotFit(t *testing.T) {
	wide := strings.Repeat("9", Width-len("efa_0  1µs  "))
	blank := strings.Repeat(" ", len(wide)-1)
	require.Equal(t, "CARD     A  "+blank+"B\nefa_0  1µs  "+wide+"\n\nCARD    C\nefa_0  22\n",
		Matrix([][]string{{"CARD", "A", "B", "C"}, {"efa_0", "1µs", wide, "22"}}, 1))
}
