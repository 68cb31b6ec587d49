# Usage: awk -f .ci/coverage.awk PROFILE
#
# Prints each package's coverage, and fails if one is under 90%.

# A block is listed once for each test binary, and counts if any of them ran it.
NR > 1 {
	size[$1] = $2
	ran[$1] += $3
}

END {
	for (block in size) {
		package = block
		sub(/\/[^\/]*$/, "", package)
		all[package] += size[block]
		if (ran[block]) covered[package] += size[block]
	}
	for (package in all) {
		printf "%s: %.1f%% of statements, and 90%% are needed\n", package, 100 * covered[package] / all[package]
		if (covered[package] < 0.9 * all[package]) low = 1
	}
	exit low
}
