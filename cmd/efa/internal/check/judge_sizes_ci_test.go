//go:build ci

package check

const drawnClusters = 10_000
