// Package size reads and writes message sizes as people type them.
package size

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// Bytes is a size.
type Bytes int

// The units, and the limits on what Parse takes.
const (
	KiB Bytes = humanize.KiByte
	MiB Bytes = humanize.MiByte
	GiB Bytes = humanize.GiByte

	Max      = GiB
	MaxCount = 64
)

var (
	units = map[string]Bytes{"": 1, "k": KiB, "m": MiB, "g": GiB}

	// The groups are the number, the unit's letter and the rest of the unit.
	sizeSyntax = regexp.MustCompile(`^(\d{1,20}(?:\.\d{1,20})?) ?(?:([kmg])(i|ib|b)?|b|bytes?)?$`)
	rangeMark  = regexp.MustCompile(`\.\.|[-:]`)
	// A group of three digits that starts with 0 is no size that anyone would write.
	thousands = regexp.MustCompile(`\d,0\d\d`)
)

// String is exact: it uses the largest unit that divides b, where humanize.IBytes would round.
func (b Bytes) String() string {
	for _, unit := range []struct {
		size Bytes
		name string
	}{{GiB, " GiB"}, {MiB, " MiB"}, {KiB, " KiB"}} {
		if b != 0 && b%unit.size == 0 {
			return strconv.Itoa(int(b/unit.size)) + unit.name
		}
	}
	return strconv.Itoa(int(b)) + " B"
}

var errNotASize = errors.New("not a size")

// Parse reads sizes and ranges with commas between them. A range doubles from its
// start, and includes its end.
func Parse(text string) ([]Bytes, error) {
	if thousands.MatchString(text) {
		return nil, errors.New("a comma separates sizes, so write a number without one, as in 4096")
	}
	var sizes []Bytes
	for item := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(item) == "" {
			continue
		}
		more, err := parseRange(item)
		if errors.Is(err, errNotASize) {
			return nil, fmt.Errorf("%w, with commas between sizes", err)
		}
		if err != nil {
			return nil, err
		}
		sizes = append(sizes, more...)
		if len(sizes) > MaxCount {
			return nil, fmt.Errorf("that is more than %d sizes, the limit for one run", MaxCount)
		}
	}
	if len(sizes) == 0 {
		return nil, errors.New("give a size, as in 4096, 4k or 1M")
	}
	return sizes, nil
}

func parseRange(text string) ([]Bytes, error) {
	ends := rangeMark.Split(text, 3)
	first, last := strings.TrimSpace(ends[0]), strings.TrimSpace(ends[len(ends)-1])
	if len(ends) > 2 || first == "" || last == "" {
		return nil, fmt.Errorf("%.40q is neither a size nor a range; write 4k, or 4k-1M", text)
	}
	low, err := ParseOne(first, Max)
	if err != nil {
		return nil, err
	}
	high, err := ParseOne(last, Max)
	if err != nil {
		return nil, err
	}
	if low > high {
		return nil, fmt.Errorf("the range %.40q runs backwards; put the smaller size first", text)
	}
	var sizes []Bytes
	for b := low; b < high; b *= 2 {
		sizes = append(sizes, b)
	}
	return append(sizes, high), nil
}

// ParseOne reads a single size of up to limit. humanize.ParseBytes would read 4k as 4000, take 4KB
// without asking, and drop a fraction of a byte.
func ParseOne(text string, limit Bytes) (Bytes, error) {
	parts := sizeSyntax.FindStringSubmatch(strings.ToLower(strings.Join(strings.Fields(text), " ")))
	if parts == nil {
		return 0, fmt.Errorf("%.40q is %w; write 4096, 4k, 4KiB or 1M, up to %v", text, errNotASize, limit)
	}
	number, unit := parts[1], parts[2]
	if parts[3] == "b" {
		return 0, fmt.Errorf("%.40q is ambiguous, as %sB counts in 1000s for some and in 1024s for others; "+
			"write %s%[2]siB for 1024s, or the number of bytes", text, strings.ToUpper(unit), number)
	}
	value, _ := strconv.ParseFloat(number, 64) // the syntax has been checked
	value *= float64(units[unit])
	switch {
	case value == 0 || value > float64(limit):
		return 0, fmt.Errorf("%.40q is out of range; a size is from 1 B to %v", text, limit)
	case value != math.Trunc(value):
		return 0, fmt.Errorf("%.40q is not a whole number of bytes", text)
	}
	return Bytes(value), nil
}
