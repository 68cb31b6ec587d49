package main

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// The groups are the number, the prefix, its i, and the unit.
var rateSyntax = regexp.MustCompile(`(?i)^(\d{1,15}(?:\.\d{1,15})?)(?:([kmgt])(i?))?(b|bits?|bytes?)(?:/s|/sec|ps)?$`)

// parseRate reads a bandwidth, and returns bytes a second. As is usual for rates, G counts in
// 1000s and Gi in 1024s, and GB is bytes where Gb is bits.
func parseRate(text string) (int, error) {
	const highest = 1e12
	parts := rateSyntax.FindStringSubmatch(strings.Join(strings.Fields(text[:min(len(text), 64)]), ""))
	if parts == nil {
		return 0, errors.New("give a rate with its unit, as in 30MB/s, 10GiB/s or 80Gbit/s")
	}
	prefix, binary, unit := parts[2], parts[3] != "", strings.ToLower(parts[4])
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
	rate, _ := strconv.ParseFloat(parts[1], 64) // the syntax has been checked
	base := 1000.0
	if binary {
		base = 1024
	}
	rate *= math.Pow(base, float64(strings.Index(" kmgt", strings.ToLower(prefix))))
	if bits {
		rate /= 8
	}
	if rate < 1 || rate > highest {
		return 0, errors.New("give a rate from 1B/s to 1TB/s")
	}
	return int(math.Round(rate)), nil
}
