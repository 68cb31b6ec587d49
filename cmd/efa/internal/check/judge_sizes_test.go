//go:build !ci

package check

const drawnClusters = 300
