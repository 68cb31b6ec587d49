package size

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestParse(t *testing.T) {
	for want, texts := range map[*[]Bytes][]string{
		{4096}:                   {"4096", "4k", "4K", "4KiB", "4 kib", " 4Ki ", "4\tk", "4096B", "4096 bytes", "4k,", "4k-4096"},
		{1 << 20}:                {"1M", "1m", "1 MiB", "1024k"},
		{1 << 30}:                {"1G"},
		{1536}:                   {"1.5k"},
		{64, 128, 1}:             {"64,128,1", " 64 , 128 ,1", "64-128,1"},
		{1024, 2048, 4096}:       {"1k-4k", "1k..4k", "1K:4K", "1 KiB - 4 KiB"},
		{1000, 2000, 4000, 4096}: {"1000-4k"},
	} {
		for _, text := range texts {
			got, err := Parse(text)
			require.NoError(t, err, text)
			require.Equal(t, *want, got, text)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for text, want := range map[string]string{
		" , ":                    "give a size",
		"4KB":                    "write 4KiB for 1024s",
		"1 mb":                   "write 1MiB for 1024s",
		"4,096":                  "a comma separates sizes",
		"4k 8k":                  "with commas between",
		"1T":                     "up to 1 GiB",
		"0":                      "from 1 B to 1 GiB",
		"1073741825":             "from 1 B to 1 GiB",
		"99999999999999999999G":  "from 1 B to 1 GiB",
		"1.1k":                   "not a whole number",
		"-1":                     "neither a size nor a range",
		"1-2-4":                  "neither a size nor a range",
		"4k-1k":                  "runs backwards",
		"1-1G,1-1G,1-1G":         "more than 64 sizes",
		strings.Repeat("9", 1e4): "is not a size",
	} {
		_, err := Parse(text)
		require.ErrorContains(t, err, want)
		require.Less(t, len(err.Error()), 200)
	}
}

func TestStringReadsBack(t *testing.T) {
	for b, text := range map[Bytes]string{1: "1 B", 8928: "8928 B", 1536 * KiB: "1536 KiB", MiB: "1 MiB", Max: "1 GiB"} {
		require.Equal(t, text, b.String())
		got, err := Parse(text)
		require.NoError(t, err)
		require.Equal(t, []Bytes{b}, got)
	}
}

func TestOneSizeIsNotSaidToTakeCommas(t *testing.T) {
	_, err := ParseOne("1,024M", GiB)
	require.EqualError(t, err, `"1,024M" is not a size; write 4096, 4k, 4KiB or 1M, up to 1 GiB`)
}
