package main

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// The groups are the number, the prefix, its i, and the unit.
var rateSyntax = regexp.MustCompile(`(?i)^(\d{1,15}(?:\.\d{1,15})?)(?:([kmgt])(i?))?(b|bits?|bytes?)(?:/s|/sec|ps)?$`)

// parseRate reads a bandwidth, and returns bytes a second. As is usual for rates, G counts in
// 1000s and Gi in 1024s, and GB is bytes where Gb is bits, which humanize does not tell apart.
func parseRate(text string) (int, error) {
	const highest = 1e12
	parts := rateSyntax.FindStringSubmatch(strings.Join(strings.Fields(text[:min(len(text), 64)]), ""))
	if parts == nil {
		return 0, errors.New("give a rate with its unit, as in 30MB/s, 10GiB/s or 80Gbit/s")
	}
	prefix, unit := parts[2], strings.ToLower(parts[4])
	bits := strings.HasPrefix(unit, "bit")
	switch {
	case unit != "b":
	case strings.HasSuffix(parts[0], "Bps"):
	case strings.HasSuffix(strings.ToLower(parts[0]), "bps"):
		bits = true
	case parts[4] == "b" && prefix == strings.ToLower(prefix):
		return 0, fmt.Errorf("%q could be bytes or bits; write %s%sB/s or %[2]s%[3]sbit/s", parts[0], parts[1], strings.ToUpper(prefix)+strings.ToLower(parts[3]))
	default:
		bits = parts[4] == "b"
	}
	// The syntax has been checked. Given the number too, ParseBytes would round 8.2M down to 8,199,999.
	number, _ := strconv.ParseFloat(parts[1], 64)
	scale, _ := humanize.ParseBytes("1" + prefix + parts[3])
	rate := number * float64(scale)
	if bits {
		rate /= 8
	}
	if rate < 1 || rate > highest {
		return 0, errors.New("give a rate from 1B/s to 1TB/s")
	}
	return int(math.Round(rate)), nil
}
